#include "model/step.h"

#include <algorithm>
#include <cmath>

#include "model/collective_time.h"
#include "model/factors.h"
#include "model/in_flight.h"
#include "model/offload.h"

namespace autotune {

// Every collective waits for its slowest rank, and more GPUs have a slower one.
double straggling_share(const Problem& problem) {
  return problem.calibration.run.straggling * std::log2(problem.cluster.gpus);
}

Handover handover(const Problem& problem, const Layout& layout, const Placements& placements) {
  const double bytes = hidden_state_bytes(problem, layout);
  if (!problem.traits().scatters_sends || layout.sequence_parallel) return {bytes};
  return {bytes / layout.tp, {Collective::all_gather, bytes, Party::tp, placements.tp}};
}

void Step::set_split(const Layout& layout, const Placements& placements, const ShardCost& shard,
                     const Chunks& chunks) {
  const Problem& problem = *problem_;
  layout_ = &layout;

  shard_ = &shard;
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

  const auto [sent, regather] = handover(problem, layout, placements);
  const Seconds regather_s = transfer_time(regather, problem);
  const Seconds near_s = collective_time(Collective::send, sent, {2, 2}, problem);
  const Seconds far_s = placements.pp.domains() == 1
                            ? near_s
                            : collective_time(Collective::send, sent, {2, 1}, problem);
  sends_to_.resize(layout.pp);
  for (int stage = 0; stage < layout.pp; ++stage)
    sends_to_[stage] = regather_s + (stage % placements.pp.local == 0 ? far_s : near_s);
  blocking_sends_ = layout.vpp == 1 || !problem.traits().overlaps_sends;
}

void Step::set_recomputation(const Recomputation& recomputation) {
  recomputation_ = recomputation;
  const int count = pipeline_.pp * pipeline_.vpp;
  passes_.resize(count);
  times_.resize(count);
  windows_.assign(pipeline_.pp, {});
  // With dp_overlap, a chunk's gradients are reduced during its last micro-batch and the chunks
  // that follow, and its weights gathered likewise.
  const double rounds =
      layout_->dp_overlap ? ((pipeline_.vpp - 1.0) * pipeline_.pp + 1) / pipeline_.vpp : 0;
  int stage = 0;
  Seconds back_s = 0;
  for (int chunk = 0; chunk < count; ++chunk) {
    PassCost pass;
    chunks_->for_each_unit(
        chunk, recomputation.layers_per_chunk, [&](Unit unit, int times, bool whole) {
          pass.append((*(whole ? recomputation.recomputed : recomputation.kept))[unit].pass, times);
        });
    pass.forward_s += problem_->calibration.run.chunk_host_s;
    passes_[chunk] = pass;
    windows_[stage].forward_s += rounds * pass.forward_s;
    windows_[stage].backward_s += rounds * pass.backward_s;
    stage = stage + 1 == pipeline_.pp ? 0 : stage + 1;
    // A blocking send holds its stage up. An overlapped one delays only its receiver, and slows
    // the computation beside it.
    const Seconds on_s = chunk + 1 == count ? 0 : sends_to_[stage];
    const double held = blocking_sends_ ? 1 : problem_->calibration.run.overlap_cost;
    times_[chunk] = {pass.forward_s + held * on_s, pass.backward_s + held * back_s,
                     (1 - held) * on_s};
    back_s = on_s;
  }
}

// Under ep_overlap a forward pass takes up, layer by layer, what the backward pass beside it frees.
// It is one layer ahead.
Usage Step::paired_layer(int stage) const {
  Usage largest;
  if (!problem_->training.ep_overlap || pipeline_.micro_batches == 1) return largest;
  for (std::size_t index = 0; index < kUnits; ++index) {
    const auto unit = static_cast<Unit>(index);
    if ((is_layer(unit) || unit == Unit::mtp) && chunks_->on_stage(stage)[unit] > 0)
      largest.raise_to((*recomputation_.kept)[unit].pass.forward_peak);
  }
  return largest;
}

StageMemory Step::memory(int stage) const {
  return stage_memory(*problem_, states_[stage],
                      peak_in_flight(pipeline_, stage, passes_).plus(paired_layer(stage)));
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

// What the layers would keep on the GPU otherwise. There is one chunk, and one micro-batch at a
// time.
double Step::offloaded_activations() const {
  Layout resident = *layout_;
  resident.offload = Offload::none;
  const bool inputs = recompute_under_offload(*problem_) == Recompute::full;
  const UnitCosts costs = inputs ? recomputed_unit_costs(*problem_, resident, *shard_)
                                 : unit_costs(*problem_, resident, *shard_, 0);
  double bytes = 0;
  chunks_->for_each_unit(0, recomputation_.layers_per_chunk, [&](Unit unit, int times, bool whole) {
    if (is_layer(unit) && whole == inputs) bytes += times * costs[unit].pass.kept.activations;
  });
  return bytes;
}

double Step::host_bytes() const {
  if (layout_->offload == Offload::none) return 0;
  std::vector<double> stages(states_.size());
  std::ranges::transform(states_, stages.begin(),
                         [](const StageState& state) { return state.model.host; });
  if (offloads_activations(layout_->offload)) stages.front() += offloaded_activations();
  return fullest_node(stages, problem_->cluster, *layout_);
}

bool Step::fits_host() const {
  return host_bytes() <= static_cast<double>(problem_->cluster.host_memory);
}

// Each stage reduces its gradients as it finishes; the first stage finishes last.
Seconds Step::reduction_tail(bool optimistic) const {
  Seconds reduced_s = 0;
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    const Window& beside = windows_[stage];
    // Recomputation can lengthen the backward passes by the forward ones.
    const Seconds window_s = beside.backward_s + (optimistic ? beside.forward_s : 0);
    const StepEnd& end = ends_[stage];
    reduced_s = std::max(reduced_s, finish_[stage] + exposed(end.reduce_s, end.reduce_hideable,
                                                             window_s, problem_->calibration.run));
  }
  return reduced_s - finish_[0];
}

// The gradient norm joins all stages, so the next step waits for the slowest optimizer and gather.
TimeByCause Step::after_reduction() const {
  const RunConstants& run = problem_->calibration.run;
  TimeByCause causes{.host = run.step_host_s};
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    const StepEnd& end = ends_[stage];
    causes.dp_communication =
        std::max(causes.dp_communication,
                 exposed(end.gather_s, end.gather_hideable, windows_[stage].forward_s, run));
    causes.pp_communication = std::max(causes.pp_communication, end.shared_s);
    causes.optimizer = std::max(causes.optimizer, end.optimizer_s);
    causes.offload = std::max(causes.offload, end.offload_s);
  }
  return causes;
}

// Freeing the cache waits for the GPU, and the slowest stage sets the pace.
Seconds Step::allocator_stalls() const {
  const RunConstants& run = problem_->calibration.run;
  double evicted = 0;
  double refilled = 0;
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    const StageMemory peak = memory(stage);
    evicted = std::max(evicted, peak.evicted);
    refilled = std::max(refilled, peak.refilled);
  }
  const double share = std::min(1.0, evicted / static_cast<double>(problem_->cluster.gpu.memory));
  return finish_[0] * run.retry_slowdown * share +
         pipeline_.micro_batches * refilled / 1e9 * run.refill_s;
}

// The walk is the schedule at its best. Runs may show that a framework's own fills more slowly.
Seconds Step::slow_filling() const {
  const double factor = factor_of(problem_->calibration.factors, kBubbleFactor);
  if (factor <= 1) return 0;
  Seconds busiest_s = 0;
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    Seconds busy_s = 0;
    for (int chunk = stage; chunk < static_cast<int>(times_.size()); chunk += pipeline_.pp)
      busy_s += times_[chunk].forward_s + times_[chunk].backward_s;
    busiest_s = std::max(busiest_s, pipeline_.micro_batches * busy_s);
  }
  return (factor - 1) * std::max(0.0, finish_[0] - busiest_s);
}

Seconds Step::without_reduction() const {
  const TimeByCause end = after_reduction();
  return finish_[0] * (1 + straggling_) + end.dp_communication + end.pp_communication +
         end.optimizer + end.offload + end.host;
}

Seconds Step::least_time() {
  earliest_finish(pipeline_, times_, finish_);
  return without_reduction() + reduction_tail(true);
}

// The reduction's tail is left out, since a longer backward pass can hide more of it.
Step::Bottleneck Step::bottleneck() const {
  int stage = 0;
  while (stage + 1 < pipeline_.pp &&
         finish_[stage] == finish_[stage + 1] + times_[stage].send_s + times_[stage].backward_s)
    ++stage;
  return {stage, without_reduction(), pipeline_.micro_batches * (1 + straggling_)};
}

Seconds Step::time() {
  walker_.finish_times(pipeline_, times_, finish_);
  return without_reduction() + reduction_tail(false) + allocator_stalls() + slow_filling();
}

Step::Ending Step::ending() {
  walker_.finish_times(pipeline_, times_, finish_);
  return {reduction_tail(false), after_reduction()};
}

TimeByCause Step::time_by_cause() {
  walker_.finish_times(pipeline_, times_, finish_);
  const int micro_batches = pipeline_.micro_batches;
  TimeByCause end = after_reduction();
  end.dp_communication += reduction_tail(false);
  end.bubble = finish_[0] * straggling_ + slow_filling();
  end.host += allocator_stalls();
  TimeByCause busiest;
  Seconds most_s = -1;
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    TimeByCause causes = end;
    Seconds busy_s = 0;
    for (int chunk = stage; chunk < static_cast<int>(passes_.size()); chunk += pipeline_.pp) {
      chunks_->for_each_unit(
          chunk, recomputation_.layers_per_chunk, [&](Unit unit, int times, bool whole) {
            const UnitCosts& costs = *(whole ? recomputation_.recomputed : recomputation_.kept);
            add_causes(causes, costs[unit].causes, 1.0 * times * micro_batches);
          });
      causes.host += micro_batches * problem_->calibration.run.chunk_host_s;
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
