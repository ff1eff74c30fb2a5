#include "model/step/step.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "model/hardware/factors.h"
#include "model/layers/graphs.h"
#include "model/state/offload.h"

namespace autotune {

constexpr double kNoLimit = std::numeric_limits<double>::infinity();

Seconds chunk_start(const Problem& problem) {
  return captures(problem.training, graphs::step) ? 0 : problem.calibration.run.chunk_host_s;
}

// Every collective waits for its slowest rank, and more GPUs have a slower one.
double straggling_share(const Problem& problem) {
  return problem.calibration.run.straggling * std::log2(problem.cluster.gpus);
}

void Step::set_split(const Layout& layout, const Placements& placements, const PricedBlocks& blocks,
                     const Chunks& chunks) {
  own_stages_.reset(*problem_, layout, placements, blocks);
  set_split(own_stages_, chunks);
}

void Step::set_split(PricedStages& stages, const Chunks& chunks) {
  const Problem& problem = *problem_;
  const Layout& layout = stages.layout();
  const Placements& placements = stages.placements();
  layout_ = &layout;
  blocks_ = &stages.blocks();
  chunks_ = &chunks;
  pipeline_ = pipeline_of(problem, layout);
  straggling_ = straggling_share(problem);
  states_.resize(layout.pp);
  ends_.resize(layout.pp);
  finish_.resize(layout.pp);
  domains_.resize(layout.pp);
  slowest_ = {};
  const double hidden = hidden_state_bytes(problem, layout);
  for (int stage = 0; stage < layout.pp; ++stage) {
    const PricedStage& priced = stages.with(chunks.on_stage(stage));
    states_[stage] = priced.state;
    states_[stage].buffers += hidden * received_ahead(problem, layout, chunks.on_stage(stage));
    ends_[stage] = priced.end;
    domains_[stage] = stage / placements.pp.local;
    for (const auto part : {&StepEnd::shared_s, &StepEnd::optimizer_s, &StepEnd::offload_s})
      slowest_.*part = std::max(slowest_.*part, priced.end.*part);
  }

  const auto [near_s, far_s] = stages.sends();
  const double held = held_by_sends(problem, pipeline_);
  const int count = pipeline_.chunks();
  sends_.resize(count);
  times_.resize(count);
  for (int chunk = 0; chunk < count; ++chunk) {
    const int own = chunks.stage_of(chunk);
    const int next = chunks.stage_of(std::min(chunk + 1, count - 1));
    Seconds send_s = domains_[own] == domains_[next] ? near_s : far_s;
    if (next == own) send_s = 0;  // the model's end, or a V's turn
    sends_[chunk] = held * send_s;
    times_[chunk] = {.send_s = (1 - held) * send_s};
  }
  chunk_start_s_ = chunk_start(problem);
  hiding_passes_ = hiding_passes(layout, pipeline_);
  passes_.resize(chunks.first_of_makeups().size());
  windows_.resize(layout.pp);
}

void Step::price(PassCost& pass, int chunk) const {
  PassCost sum;
  sum.forward_s = chunk_start_s_;
  chunks_->for_each_run(
      chunk, recomputation_.layers_per_chunk, [&](int kind, int times, bool whole) {
        sum.append((*(whole ? recomputation_.recomputed : recomputation_.kept))[kind].pass, times);
      });
  pass = sum;
}

void Step::set_recomputation(const Recomputation& recomputation) {
  recomputation_ = recomputation;
  for (std::size_t makeup = 0; makeup < passes_.size(); ++makeup)
    price(passes_[makeup], chunks_->first_of_makeups()[makeup]);
  if (pipeline_.schedule->defers_weights()) split_backward_passes();
}

void Step::split_backward_passes() {
  splits_.clear();
  for (const int chunk : chunks_->first_of_makeups()) {
    SplitCost& split = splits_.emplace_back();
    Usage before;
    chunks_->for_each_run(chunk, recomputation_.layers_per_chunk,
                          [&](int kind, int times, bool whole) {
                            const LayerCost& layer =
                                (*(whole ? recomputation_.recomputed : recomputation_.kept))[kind];
                            split.append(before, layer.pass, layer.split, times);
                            before = before.plus(layer.pass.kept, times);
                          });
    split.weights_peak.raise_to({.transient = split.weights_peak.transient + split.left});
  }
  // Autograd finds no input to differentiate in the first chunk, and puts its whole pass off.
  if (const PassCost& pass = passes_.front(); problem_->spec().splits_by_autograd)
    splits_.front() = {pass.backward_s, 0, pass.kept, pass.kept, pass.backward_peak};
}

void Step::find_windows() {
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    const std::span<const int> counts = chunks_->makeups_on(stage);
    Window all;
    for (std::size_t makeup = 0; makeup < counts.size(); ++makeup) {
      all.forward_s += counts[makeup] * passes_[makeup].forward_s;
      all.backward_s += counts[makeup] * passes_[makeup].backward_s;
    }
    windows_[stage] = {hiding_passes_ * all.forward_s, hiding_passes_ * all.backward_s};
  }
}

const std::vector<ChunkTime>& Step::chunk_times() {
  const ChunkCosts chunks = costs();
  Seconds back_s = 0;
  for (std::size_t chunk = 0; chunk < times_.size(); ++chunk) {
    const PassCost& pass = chunks.passes[chunks.makeups[chunk]];
    const Seconds on_s = sends_[chunk];
    times_[chunk].forward_s = pass.forward_s + on_s;
    times_[chunk].backward_s = pass.backward_s + std::exchange(back_s, on_s);
  }
  if (!pipeline_.schedule->defers_weights()) return times_;
  for (int chunk = 0; chunk < pipeline_.chunks(); ++chunk) {
    times_[chunk].weights_s = chunks.split(chunk).weights_s;
    times_[chunk].rerun_s = chunks.split(chunk).rerun_s;
  }
  return times_;
}

void Step::walk() {
  find_windows();
  pipeline_.schedule->finish_times(pipeline_, chunk_times(), finish_, storage_);
}

// Of the recomputation that weight gradients repeat in a step.
Seconds Step::reruns_on(int stage) const {
  if (std::ranges::all_of(times_, [](const ChunkTime& time) { return time.rerun_s == 0; }))
    return 0;
  Seconds sum = 0;
  for (const Pass& pass : pipeline_.schedule->order(pipeline_, stage)) {
    if (pass.gradients == Gradients::weights)
      sum += times_[pipeline_.chunk_on(stage, pass.chunk)].rerun_s;
  }
  return sum;
}

// Under ep_overlap a forward pass takes up, layer by layer, what the backward pass beside it frees.
// It is one layer ahead.
Usage Step::paired_layer(int stage) const {
  Usage largest;
  if (!problem_->training.ep_overlap || pipeline_.micro_batches == 1) return largest;
  const LayerCounts layers = chunks_->on_stage(stage);
  for (std::size_t kind = 0; kind < layers.size(); ++kind) {
    const Place place = problem_->towers.kinds[kind].place;
    if ((place == Place::body || place == Place::mtp) && layers[kind] > 0)
      largest.raise_to((*recomputation_.kept)[kind].pass.forward_peak);
  }
  return largest;
}

// Of a lone stage's first layers, with which the backward pass ends.
Usage Step::last_backward() const {
  PassCost start;
  bool ended = false;
  chunks_->for_each_run(
      0, recomputation_.layers_per_chunk, [&](int kind, int /*times*/, bool whole) {
        if (ended) return;
        start.append((*(whole ? recomputation_.recomputed : recomputation_.kept))[kind].pass, 1);
        ended = problem_->towers.kinds[kind].in_body();
      });
  return start.backward_peak;
}

StageMemory Step::memory(int stage) const {
  const StageState& state = states_[stage];
  Load load{.peak = pipeline_.schedule->peak_in_flight(pipeline_, stage, costs(), storage_)
                        .plus(paired_layer(stage))};
  if (state.late_gradients + state.held_inputs > 0) load.last = last_backward();
  const LayerCosts& kinds =
      *(recomputation_.layers_per_chunk > 0 ? recomputation_.recomputed : recomputation_.kept);
  const LayerCounts layers = chunks_->on_stage(stage);
  for (std::size_t kind = 0; kind < layers.size(); ++kind) {
    if (layers[kind] == 0) continue;
    load.add_layer(kinds[kind].pass.forward_peak);
    load.add_layer(kinds[kind].pass.backward_peak);
  }
  if (layout_->eval_batch > 0) add_evaluation(load, state);
  return stage_memory(*problem_, state, load);
}

// Only the logits are counted. The Trainer has freed its gradients by then.
void Step::add_evaluation(Load& load, const StageState& state) const {
  if (problem_->training.loss != Loss::gathered) return;
  const PassCost& head = (*recomputation_.kept)[problem_->towers.kind_at(Place::head)].pass;
  const double logits = head.forward_peak.logits * layout_->eval_batch / layout_->micro_batch;
  const double freed =
      problem_->spec().frees_gradients ? state.model.gradients - state.late_gradients : 0;
  load.peak.raise_to({.logits = logits - freed});
  load.add_layer({.logits = logits});
}

Usage Step::kept_by(int stage) const {
  Usage sum;
  for (int own = 0; own < pipeline_.vpp; ++own)
    sum = sum.plus(costs().pass(pipeline_.chunk_on(stage, own)).kept);
  return sum;
}

// One error of the model strikes every stage alike, so the risk is the worst stage's.
Fit Step::fit(double limit) const {
  const Cluster& cluster = problem_->cluster;
  Fit fit;
  for (int stage = 0; stage < pipeline_.pp && fit.required <= limit; ++stage) {
    const StageMemory peak = memory(stage);
    fit.required = std::max(fit.required,
                            std::round(peak.required) + static_cast<double>(cluster.memory_margin));
    fit.evicted = std::max(fit.evicted, peak.evicted);
    fit.refilled = std::max(fit.refilled, peak.refilled);
    fit.headroom =
        std::min(fit.headroom, headroom_of(peak, static_cast<double>(cluster.gpu.memory)));
  }
  return fit;
}

// What the layers would keep on the GPU otherwise. There is one chunk, and one micro-batch at a
// time.
double Step::offloaded_activations() const {
  Layout resident = *layout_;
  resident.offload = Offload::none;
  const bool inputs = recompute_under_offload(*problem_) == Recompute::full;
  const LayerCosts costs = inputs ? recomputed_layer_costs(*problem_, resident, *blocks_)
                                  : layer_costs(*problem_, resident, *blocks_, 0);
  double bytes = 0;
  chunks_->for_each_run(0, recomputation_.layers_per_chunk, [&](int kind, int times, bool whole) {
    if (problem_->towers.kinds[kind].in_body() && whole == inputs)
      bytes += times * costs[kind].pass.kept.activations;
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

Seconds Step::exposed_gather() const {
  Seconds longest_s = 0;
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    const StepEnd& end = ends_[stage];
    longest_s = std::max(longest_s, exposed(end.gather_s, end.gather_hideable,
                                            windows_[stage].forward_s, problem_->calibration.run));
  }
  return longest_s;
}

// The gradient norm joins all stages, so the next step waits for the slowest optimizer and gather.
TimeByCause Step::after_reduction() const {
  return {.host = problem_->calibration.run.step_host_s,
          .pp_communication = slowest_.shared_s,
          .dp_communication = exposed_gather(),
          .optimizer = slowest_.optimizer_s,
          .offload = slowest_.offload_s};
}

// Freeing the cache waits for the GPU, and the slowest stage sets the pace.
Seconds Step::allocator_stalls(const Fit& fit) const {
  const RunConstants& run = problem_->calibration.run;
  const double share =
      std::min(1.0, fit.evicted / static_cast<double>(problem_->cluster.gpu.memory));
  return finish_[0] * run.retry_slowdown * share +
         pipeline_.micro_batches * fit.refilled / 1e9 * run.refill_s;
}

// The walk is the schedule at its best. Runs may show that a framework's own fills more slowly.
Seconds Step::slow_filling() const {
  const double factor = factor_of(problem_->calibration.factors, kBubbleFactor);
  if (factor <= 1) return 0;
  Seconds busiest_s = 0;
  for (int stage = 0; stage < pipeline_.pp; ++stage)
    busiest_s = std::max(busiest_s, pipeline_.micro_batches * stage_work(pipeline_, times_, stage));
  return (factor - 1) * std::max(0.0, finish_[0] - busiest_s);
}

Seconds Step::without_reduction() const {
  const TimeByCause end = after_reduction();
  return finish_[0] * (1 + straggling_) + end.dp_communication + end.pp_communication +
         end.optimizer + end.offload + end.host;
}

Seconds Step::least_time() {
  find_windows();
  bottleneck_ = pipeline_.schedule->earliest_finish(pipeline_, chunk_times(), finish_);
  return without_reduction() + reduction_tail(true);
}

Seconds Step::time() { return time(fit(kNoLimit)); }

Seconds Step::time(const Fit& fit) {
  walk();
  return without_reduction() + reduction_tail(false) + allocator_stalls(fit) + slow_filling();
}

Step::Ending Step::ending() {
  walk();
  return {reduction_tail(false), after_reduction()};
}

TimeByCause Step::time_by_cause() {
  walk();
  const int micro_batches = pipeline_.micro_batches;
  TimeByCause end = after_reduction();
  end.dp_communication += reduction_tail(false);
  end.bubble = finish_[0] * straggling_ + slow_filling();
  end.host += allocator_stalls(fit(kNoLimit));
  TimeByCause busiest;
  Seconds most_s = -1;
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    TimeByCause causes = end;
    Seconds busy_s = reruns_on(stage);
    causes.recompute += busy_s;
    for (int index = 0; index < pipeline_.vpp; ++index) {
      const int chunk = pipeline_.chunk_on(stage, index);
      chunks_->for_each_run(
          chunk, recomputation_.layers_per_chunk, [&](int kind, int times, bool whole) {
            const LayerCosts& costs = *(whole ? recomputation_.recomputed : recomputation_.kept);
            add_causes(causes, costs[kind].causes, 1.0 * times * micro_batches);
          });
      causes.host += micro_batches * chunk_start_s_;
      const Seconds with_sends = times_[chunk].forward_s + times_[chunk].backward_s;
      const PassCost& pass = costs().pass(chunk);
      causes.pp_communication += micro_batches * (with_sends - (pass.forward_s + pass.backward_s));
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
