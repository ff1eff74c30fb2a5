#include "model/state/state_time.h"

#include <algorithm>

#include "model/hardware/collective_time.h"
#include "model/hardware/factors.h"

namespace autotune {
namespace {

// Two groups that run at once share the links, and each uses them while the other waits.
Seconds time_of_calls(std::span<const Transfer> transfers, const Problem& problem, double shown,
                      bool at_once) {
  Seconds busy_s = 0;
  Seconds dense_idle_s = 0;
  Seconds expert_idle_s = 0;
  for (const Transfer& each : transfers) {
    if (!each.moves()) continue;
    const CollectiveTime call = collective_parts(each.collective, each.bytes, each.group,
                                                 link_rates(problem.cluster), problem.calibration);
    busy_s += each.calls * call.busy_s;
    (each.party == Party::edp ? expert_idle_s : dense_idle_s) += each.calls * call.idle_s * shown;
  }
  if (busy_s + dense_idle_s + expert_idle_s == 0) return 0;
  const Seconds idle_s =
      at_once ? std::max(dense_idle_s, expert_idle_s) : dense_idle_s + expert_idle_s;
  return (busy_s + idle_s) * factor_of(problem.calibration.factors, kDataParallelFactor) /
         problem.calibration.run.collective_rate;
}

}  // namespace

Seconds state_time(std::span<const Transfer> transfers, const Problem& problem, bool queued) {
  return time_of_calls(transfers, problem, queued ? problem.calibration.run.queued_latency : 1,
                       queued && problem.spec().overlaps_groups);
}

Seconds busy_time(std::span<const Transfer> transfers, const Problem& problem) {
  return time_of_calls(transfers, problem, 0, false);
}

}  // namespace autotune
