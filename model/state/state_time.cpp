#include "model/state/state_time.h"

#include <algorithm>

#include "model/hardware/collective_time.h"
#include "model/hardware/factors.h"

namespace autotune {

// Two groups that run at once share the links, and each uses them while the other waits.
Seconds state_time(std::span<const Transfer> transfers, const Problem& problem, bool queued) {
  const double shown = queued ? problem.calibration.run.queued_latency : 1;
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
  const bool at_once = queued && problem.spec().overlaps_groups;
  const Seconds idle_s =
      at_once ? std::max(dense_idle_s, expert_idle_s) : dense_idle_s + expert_idle_s;
  return (busy_s + idle_s) * factor_of(problem.calibration.factors, kDataParallelFactor) /
         problem.calibration.run.collective_rate;
}

}  // namespace autotune
