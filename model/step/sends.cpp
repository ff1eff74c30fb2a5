#include "model/step/sends.h"

#include "model/hardware/collective_time.h"

namespace autotune {

Handover handover(const Problem& problem, const Layout& layout, const Placements& placements) {
  const double bytes = hidden_state_bytes(problem, layout);
  if (!problem.spec().scatters_sends || layout.sequence_parallel) return {bytes};
  return {bytes / layout.tp, {Collective::all_gather, bytes, Party::tp, placements.tp}};
}

// Whoever puts weight gradients off also sends without waiting, so that they run meanwhile.
double held_by_sends(const Problem& problem, const Pipeline& pipeline) {
  const Schedule& schedule = *pipeline.schedule;
  const bool overlaps = (problem.spec().overlaps_sends || schedule.defers_weights()) &&
                        schedule.overlaps_sends(pipeline);
  return overlaps ? problem.calibration.run.overlap_cost : 1;
}

SendTimes send_times(const Problem& problem, const Layout& layout, const Placements& placements) {
  if (layout.pp == 1) return {};
  const auto [sent, regather] = handover(problem, layout, placements);
  const Seconds regather_s = transfer_time(regather, problem);
  const Seconds near_s = regather_s + collective_time(Collective::send, sent, {2, 2}, problem);
  if (placements.pp.domains() == 1) return {near_s, near_s};
  return {near_s, regather_s + collective_time(Collective::send, sent, {2, 1}, problem)};
}

}  // namespace autotune
