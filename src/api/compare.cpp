#include <fmt/format.h>

#include <algorithm>

#include "autotune/autotune.h"
#include "model/core/layout_keys.h"
#include "model/core/names.h"
#include "src/api/sweep_profile.h"

namespace autotune {

Comparison compare(const Job& job, const Job& other) {
  if (job.kind() != other.kind()) {
    const auto [first, later] = std::minmax({job.kind(), other.kind()});
    throw Error(std::string(name_of(later)),
                fmt::format("{} cannot be compared with {}; give two jobs of one kind",
                            name_of(later), name_of(first)));
  }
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
