#include "model/step.h"

#include <algorithm>
#include <cmath>

#include "model/collective_time.h"
#include "model/in_flight.h"

namespace autotune {

// Every collective waits for its slowest rank, and more GPUs have a slower one.
double straggling_share(const Problem& problem) {
  return problem.calibration.run.straggling * std::log2(problem.cluster.gpus);
}

void Step::set_split(const Layout& layout, const Placements& placements, const ShardCost& shard,
                     const Chunks& chunks) {
  const Problem& problem = *problem_;
  layout_ = &layout;
  placements_ = &placements;
  chunks_ = &chunks;
  pipeline_ = {layout.pp, layout.vpp, problem.micro_batches(layout)};
  straggling_ = straggling_share(problem);
  states_.resize(layout.pp);
  ends_.resize(layout.pp);
  finish_.resize(layout.pp);
  for (int stage = 0; stage < layout.pp; ++stage) {
    if (stage > 0 && chunks.on_stage(stage).values == chunks.on_stage(stage - 1).values) {
      states_[stage] = states_[stage - 1];
      ends_[stage] = ends_[stage - 1];
    } else {
      states_[stage] = stage_state(problem, layout, shard, chunks.on_stage(stage));
      ends_[stage] = step_end(problem, layout, placements, states_[stage]);
    }
  }

  const FrameworkTraits& traits = problem.traits();
  const double bytes = hidden_state_bytes(problem, layout);
  const bool scatters = traits.scatters_sends && !layout.sequence_parallel;
  const Seconds regather_s =
      scatters ? collective_time(Collective::all_gather, bytes, placements.tp, problem) : 0;
  const double sent = scatters ? bytes / layout.tp : bytes;
  near_send_s_ = regather_s + collective_time(Collective::send, sent, {2, 2}, problem);
  far_send_s_ = placements.pp.domains() == 1
                    ? near_send_s_
                    : regather_s + collective_time(Collective::send, sent, {2, 1}, problem);
  blocking_sends_ = layout.vpp == 1 || !traits.overlaps_sends;
}

// From `chunk` to the next.
Seconds Step::send_time(int chunk) const {
  if (chunk < 0 || chunk + 1 == pipeline_.pp * pipeline_.vpp) return 0;
  const int next_stage = (chunk + 1) % pipeline_.pp;
  return next_stage % placements_->pp.local == 0 ? far_send_s_ : near_send_s_;
}

void Step::set_recomputation(const Recomputation& recomputation) {
  recomputation_ = recomputation;
  const int count = pipeline_.pp * pipeline_.vpp;
  passes_.resize(count);
  times_.resize(count);
  Seconds back_s = 0;
  for (int chunk = 0; chunk < count; ++chunk) {
    PassCost pass;
    chunks_->for_each_unit(
        chunk, recomputation.layers_per_chunk, [&](Unit unit, int times, bool whole) {
          pass.append((*(whole ? recomputation.recomputed : recomputation.kept))[unit].pass, times);
        });
    passes_[chunk] = pass;
    // A blocking send holds its stage up. An overlapped one delays only its receiver, and slows
    // the computation beside it.
    const Seconds on_s = send_time(chunk);
    const double held = blocking_sends_ ? 1 : problem_->calibration.run.overlap_cost;
    times_[chunk] = {pass.forward_s + held * on_s, pass.backward_s + held * back_s,
                     (1 - held) * on_s};
    back_s = on_s;
  }
}

StageMemory Step::memory(int stage) const {
  return stage_memory(*problem_, states_[stage], peak_in_flight(pipeline_, stage, passes_));
}

// One error of the model strikes every stage alike, so the risk is the worst stage's.
Fit Step::fit(double limit) const {
  const Cluster& cluster = problem_->cluster;
  Fit fit;
  for (int stage = 0; stage < pipeline_.pp && fit.required <= limit; ++stage) {
    const StageMemory peak = memory(stage);
    fit.required = std::max(fit.required,
                            std::round(peak.required) + static_cast<double>(cluster.memory_margin));
    fit.oom_risk = std::max(fit.oom_risk, oom_risk(peak, static_cast<double>(cluster.gpu.memory)));
  }
  return fit;
}

// Each stage reduces its gradients as it finishes. The gradient norm then joins all stages, and the
// next step waits for the slowest optimizer and gather. With dp_overlap, a chunk's gradients are
// reduced during its last micro-batch and the chunks that follow, and gathered likewise.
TimeByCause Step::after_last_pass(bool optimistic) const {
  const RunConstants& run = problem_->calibration.run;
  const int vpp = pipeline_.vpp;
  const double window = layout_->dp_overlap ? ((vpp - 1.0) * pipeline_.pp + 1) / vpp : 0;
  Seconds reduced_s = 0;
  Seconds shared_s = 0;
  Seconds gather_s = 0;
  TimeByCause end;
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    Seconds forward_s = 0;
    Seconds backward_s = 0;
    for (std::size_t chunk = stage; chunk < passes_.size(); chunk += pipeline_.pp) {
      forward_s += passes_[chunk].forward_s;
      backward_s += passes_[chunk].backward_s;
    }
    if (optimistic) backward_s += forward_s;  // recomputation can lengthen the window this much
    const StepEnd& costs = ends_[stage];
    reduced_s = std::max(reduced_s, finish_[stage] + exposed(costs.reduce_s, costs.buckets,
                                                             window * backward_s, run));
    gather_s = std::max(gather_s, exposed(costs.gather_s, costs.buckets, window * forward_s, run));
    shared_s = std::max(shared_s, costs.shared_s);
    end.optimizer = std::max(end.optimizer, costs.optimizer_s);
  }
  end.dp_communication = reduced_s - finish_[0] + gather_s;
  end.pp_communication = shared_s;
  end.host = run.step_host_s;
  end.bubble = finish_[0] * straggling_;
  return end;
}

Seconds Step::total(const TimeByCause& end) const {
  return finish_[0] + end.bubble + end.dp_communication + end.pp_communication + end.optimizer +
         end.host;
}

Seconds Step::least_time() {
  earliest_finish(pipeline_, times_, finish_);
  return total(after_last_pass(true));
}

Seconds Step::time() {
  walker_.finish_times(pipeline_, times_, finish_);
  return total(after_last_pass());
}

TimeByCause Step::time_by_cause() {
  walker_.finish_times(pipeline_, times_, finish_);
  const int micro_batches = pipeline_.micro_batches;
  TimeByCause busiest;
  Seconds most_s = -1;
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    TimeByCause causes = after_last_pass();
    Seconds busy_s = 0;
    for (int chunk = stage; chunk < static_cast<int>(passes_.size()); chunk += pipeline_.pp) {
      chunks_->for_each_unit(
          chunk, recomputation_.layers_per_chunk, [&](Unit unit, int times, bool whole) {
            const UnitCosts& costs = *(whole ? recomputation_.recomputed : recomputation_.kept);
            add_causes(causes, costs[unit].causes, 1.0 * times * micro_batches);
          });
      const Seconds with_sends = times_[chunk].forward_s + times_[chunk].backward_s;
      causes.pp_communication +=
          micro_batches * (with_sends - (passes_[chunk].forward_s + passes_[chunk].backward_s));
      busy_s += micro_batches * with_sends;
    }
    causes.bubble += std::max(0.0, finish_[0] - busy_s);
    if (busy_s > most_s) {
      most_s = busy_s;
      busiest = causes;
    }
  }
  return busiest;
}

}  // namespace autotune
