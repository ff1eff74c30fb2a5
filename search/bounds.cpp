#include "search/bounds.h"

#include <algorithm>
#include <cmath>

#include "model/core/layout_keys.h"

namespace autotune {
namespace {

constexpr auto both = [](const PassCost& pass) { return pass.forward_s + pass.backward_s; };

constexpr auto forward = [](const PassCost& pass) { return pass.forward_s; };
constexpr auto backward = [](const PassCost& pass) { return pass.backward_s; };

}  // namespace

int commonest_kind(const Problem& problem) {
  const Towers& towers = problem.towers;
  const std::vector<int> layers = towers.counts(problem.model.mtp_layers);
  int commonest = towers.kind_at(Place::body);
  for (int kind = 0; kind < std::ssize(layers); ++kind) {
    if (towers.kinds[kind].in_body() && layers[kind] > layers[commonest]) commonest = kind;
  }
  return commonest;
}

Bounds::Bounds(const Problem& problem)
    : problem_(problem),
      layers_(problem.towers.counts(problem.model.mtp_layers)),
      commonest_(commonest_kind(problem)),
      straggling_(straggling_share(problem)) {}

Seconds Bounds::spread(const Layout& layout, Seconds work) const {
  return work * problem_.training.global_batch / layout.micro_batch / layout.dp / layout.pp *
         (1 + straggling_);
}

Seconds Bounds::time(const Layout& layout, const LayerCosts& costs,
                     std::span<const double> waited_for) const {
  return spread(layout, sum_over(layers_, costs, both)) +
         sum_over(waited_for, costs, both) * (1 + straggling_);
}

// Without interleaving, a step T holds a stage's work m times and that of each earlier stage once.
// So a stage takes at most 1/m of what the earlier ones leave of T, and all take T (1 - (1 -
// 1/m)^pp).
double Bounds::stretch(const Layout& layout) const {
  if (layout.vpp > 1 || layout.pp == 1 || !schedule_of(layout.schedule).waits_at_both_ends())
    return 1;
  const double micro_batches = problem_.micro_batches(layout);
  return layout.pp / micro_batches / (1 - std::pow(1 - 1 / micro_batches, layout.pp));
}

Seconds Bounds::time(const Layout& layout, const LayerCosts& costs) const {
  return spread(layout, sum_over(layers_, costs, both)) * stretch(layout);
}

Seconds Bounds::time_of_fullest(const Layout& layout, const LayerCosts& costs) const {
  const int head = problem_.towers.kind_at(Place::head);
  const Seconds head_s = layers_[head] * both(costs[head].pass);
  const Seconds layer_s = both(costs[commonest_].pass);
  const int layers = layers_[commonest_];
  Seconds least = head_s + layers * layer_s;
  for (int own = 0; layout.pp > 1 && head_s + own * layer_s < least; ++own) {
    const int others = ceil_div(layers - own, layout.pp - 1);
    least = std::min(least, std::max(head_s + own * layer_s, others * layer_s));
  }
  return problem_.micro_batches(layout) * least * (1 + straggling_);
}

StepEnd Bounds::mean_end(const Layout& layout, const Placements& placements,
                         const PricedBlocks& blocks) const {
  StepEnd end =
      least_step_end(problem_, layout, placements, stage_state(problem_, layout, blocks, layers_));
  for (Seconds* part : {&end.reduce_s, &end.gather_s, &end.optimizer_s, &end.offload_s})
    *part /= layout.pp;
  return end;
}

// A stage sends each chunk's output and gradient on, but for the model's ends and a V's turn. At
// the step's end, the slowest stage takes at least the mean.
Bounds::Overhead Bounds::overhead(PricedStages& stages, const LayerCosts& plain,
                                  const StepEnd& end) const {
  const Layout& layout = stages.layout();
  const RunConstants& run = problem_.calibration.run;
  const Pipeline pipeline = pipeline_of(problem_, layout);
  const auto [near_s, far_s] = stages.sends();
  const Seconds send_s = stages.placements().pp.local == 1 ? far_s : std::min(near_s, far_s);
  const int sends = 2 * layout.vpp - (is_vee(layout.schedule) ? 2 : 1);
  const Seconds starts_s = layout.vpp * chunk_start(problem_);
  const Seconds always_s =
      pipeline.micro_batches * (starts_s + sends * held_by_sends(problem_, pipeline) * send_s) +
      end.optimizer_s + end.offload_s + run.step_host_s;
  const Seconds work_s = spread(layout, sum_over(layers_, plain, both));
  if (layout.pp == 1) return {always_s, work_s};

  const double hiding = hiding_passes(layout, pipeline);
  const Seconds forward_s = sum_over(layers_, plain, forward) / layout.pp + starts_s;
  const Seconds backward_s = sum_over(layers_, plain, backward) / layout.pp;
  return {always_s + exposed(end.gather_s, end.gather_hideable, hiding * forward_s, run),
          work_s + exposed(end.reduce_s, end.reduce_hideable, hiding * backward_s, run)};
}

Seconds Bounds::time(const Layout& layout, const LayerCosts& costs, const Chunks& chunks) const {
  const int micro_batches = problem_.micro_batches(layout);
  const bool waiting = pipeline_of(layout).schedule->waits_at_both_ends();
  Seconds waits = 0;
  Seconds longest = 0;
  for (int stage = 0; stage < layout.pp; ++stage) {
    longest =
        std::max(longest, waits + micro_batches * sum_over(chunks.on_stage(stage), costs, both));
    if (!waiting) continue;
    chunks.for_each_run(stage, 0, [&](int kind, int times, bool /*recomputed*/) {
      waits += times * both(costs[kind].pass);
    });
  }
  return longest * (1 + straggling_);
}

template <class TimesOf>
Seconds Bounds::time_of_blocks(const Layout& layout, TimesOf times_of) const {
  Seconds work = 0;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    if (layers_[i] == 0) continue;
    BlockTimes sum;
    for (const int index : problem_.towers.kinds[i].blocks) {
      const BlockTimes block = times_of(index);
      sum = {sum.gpu_s + block.gpu_s, sum.host_s + block.host_s, sum.dp_s + block.dp_s};
    }
    // A forward pass that waits for its router may hide all of the lesser time.
    const double serial = problem_.model.experts > 0 ? 0 : problem_.calibration.run.host_serial;
    work += layers_[i] * std::max(sum.dp_s, overlapped(sum.gpu_s, sum.host_s, serial));
  }
  return spread(layout, work);
}

Seconds Bounds::time(const Layout& layout, const PricedBlocks& blocks) const {
  return time_of_blocks(layout, [&blocks](int index) {
    const PricedBlock& block = blocks[index];
    return BlockTimes{block.gpu_s, block.host_s, block.forward.dp_s + block.backward.dp_s};
  });
}

Seconds Bounds::time(const Layout& layout, std::span<const BlockTimes> blocks) const {
  return time_of_blocks(layout, [blocks](int index) { return blocks[index]; });
}

Seconds Bounds::extra_work(LayerCounts layers, const LayerCosts& plain, const LayerCosts& costs) {
  return sum_over(layers, costs, backward) - sum_over(layers, plain, backward);
}

Seconds Bounds::extra_work(const Chunks& chunks, const Pipeline& pipeline, int stage, int layers,
                           const LayerCosts& plain, const LayerCosts& whole) {
  Seconds extra = 0;
  for (int index = 0; index < pipeline.vpp; ++index) {
    chunks.for_each_run(
        pipeline.chunk_on(stage, index), layers, [&](int kind, int times, bool recomputed) {
          if (recomputed)
            extra += times * (whole[kind].pass.backward_s - plain[kind].pass.backward_s);
        });
  }
  return extra;
}

}  // namespace autotune
