#include "autotune/autotune.h"
#include "model/core/layout_keys.h"
#include "src/api/sweep_profile.h"

namespace autotune {

Comparison compare(const Job& job, const Job& other) {
  if (job.kind() != other.kind())
    throw Error("serving", "serving cannot be compared with training; give two jobs of one kind");
  Comparison result{complete(job), estimate(job), complete(other)};
  check_profile_spares(job, other);
  LayoutChoices base = changed(job.current, job.layout);
  LayoutChoices changes = other.layout;
  const auto keep_changes = [](const LayoutKey& /*key*/, auto& change, auto& start,
                               const auto& before) {
    if (change.empty() && !before.empty()) start.clear();
    if (change == before) change.clear();
  };
  for_each_layout_key(keep_changes, changes, base, job.layout);
  if (other.cluster.gpus != job.cluster.gpus) base.dp.clear();
  result.other_job.layout = changed(base, changes);
  result.other_job.current = {};
  result.other = estimate(result.other_job);
  return result;
}

}  // namespace autotune
