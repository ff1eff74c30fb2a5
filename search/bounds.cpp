#include "search/bounds.h"

#include <algorithm>
#include <cmath>

#include "model/core/layout_keys.h"
#include "model/layers/counts.h"

namespace autotune {
namespace {

// For a parameter, in every precision and sharding.
constexpr double kLeastAdamBytes = 16;
constexpr double kLeastTrainedBytes = 6;  // under any optimizer
constexpr double kLeastFrozenBytes = 0.5;

double nodes_of(const Cluster& cluster) { return ceil_div(cluster.gpus, cluster.gpus_per_node); }

// On the mean GPU. What the hosts have no room for stays there.
double least_state(const Problem& problem, bool may_offload) {
  const Training& training = problem.training;
  const Cluster& cluster = problem.cluster;
  Model decoder = problem.model;  // a vision tower may be frozen, or not loaded
  decoder.vision = {};
  const double each =
      training.lora.rank > 0 || (training.frozen & frozen::language) != 0 ? kLeastFrozenBytes
      : training.optimizer == Optimizer::adam && training.master_weights  ? kLeastAdamBytes
                                                                          : kLeastTrainedBytes;
  const double hosts =
      may_offload ? nodes_of(cluster) * static_cast<double>(cluster.host_memory) : 0;
  return std::max(0.0, each * count_parameters(decoder).total - hosts) / cluster.gpus;
}

// The bounds count bytes as the operators do, and a calibration may have found that fewer suffice.
double room_of(const Problem& problem) {
  const MemoryScales& scales = problem.calibration.memory;
  return static_cast<double>(problem.cluster.gpu.memory - problem.cluster.memory_margin) /
         std::min(1.0, scales.activations) / std::min(1.0, scales.needed);
}

constexpr auto both = [](const PassCost& pass) { return pass.forward_s + pass.backward_s; };

double sum_over(const auto& layers, const LayerCosts& costs, auto amount) {
  double sum = 0;
  for (std::size_t kind = 0; kind < costs.size(); ++kind)
    sum += layers[kind] * amount(costs[kind].pass);
  return sum;
}

}  // namespace

Bounds::Bounds(const Problem& problem, bool may_offload)
    : problem_(problem),
      layers_(problem.towers.counts(problem.model.mtp_layers)),
      commonest_(problem.towers.kind_at(Place::body)),
      one_commonest_(layers_.size()),
      room_(room_of(problem)),
      straggling_(straggling_share(problem)),
      least_state_(least_state(problem, may_offload)) {
  for (int kind = 0; kind < std::ssize(layers_); ++kind) {
    if (problem.towers.kinds[kind].in_body() && layers_[kind] > layers_[commonest_])
      commonest_ = kind;
  }
  one_commonest_[commonest_] = 1;
}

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

// A stage sends each chunk's output and gradient on, but for the model's ends and a V's turn. The
// slowest optimizer takes at least the mean.
Seconds Bounds::overhead(PricedStages& stages) const {
  const Layout& layout = stages.layout();
  const Pipeline pipeline = pipeline_of(problem_, layout);
  const auto [near_s, far_s] = send_times(problem_, layout, stages.placements());
  const Seconds send_s = stages.placements().pp.local == 1 ? far_s : std::min(near_s, far_s);
  const int sends = 2 * layout.vpp - (is_vee(layout.schedule) ? 2 : 1);
  return pipeline.micro_batches * (layout.vpp * chunk_start(problem_) +
                                   sends * held_by_sends(problem_, pipeline) * send_s) +
         stages.with(layers_).end.optimizer_s / layout.pp + problem_.calibration.run.step_host_s;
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

double Bounds::memory_of_slice(const PricedBlocks& blocks) const {
  double most = least_state_;
  // A profile may have measured less than the operators say.
  for (int block = 0; !problem_.layers && block < blocks.size(); ++block) {
    for (const Operator& op : blocks[block].operators) {
      // A routed operator's transient can shrink with ep; what it keeps cannot.
      most = std::max(most, op.kept + (op.routed ? 0 : op.backward_transient));
    }
  }
  return most + problem_.calibration.outside.context_bytes;
}

Seconds Bounds::extra_work(LayerCounts layers, const LayerCosts& plain, const LayerCosts& costs) {
  const auto backward = [](const PassCost& pass) { return pass.backward_s; };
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

double Bounds::state(const Layout& layout, const PricedBlocks& blocks) const {
  const StageState whole = stage_state(problem_, layout, blocks, layers_);
  return whole.model.total() / layout.pp + whole.outside;
}

bool Bounds::state_can_fit(const Layout& layout, const PricedBlocks& blocks) const {
  constexpr double kRounding = 1 - 1e-9;
  const Cluster& cluster = problem_.cluster;
  const StageState whole = stage_state(problem_, layout, blocks, layers_);
  const double host = whole.model.host / layout.pp * cluster.gpus / nodes_of(cluster);
  return (whole.model.total() / layout.pp + whole.outside) * kRounding <= room_ &&
         host * kRounding <= static_cast<double>(cluster.host_memory);
}

double Bounds::state(const Layout& layout, int block, const Parameters& experts) const {
  const double each = Sharding(problem_, layout).state(experts).total();
  return each * problem_.towers.occurrences(block, layers_) / layout.pp;
}

double Bounds::layer_state(const Layout& layout, const PricedBlocks& blocks) const {
  const StageState layer = stage_state(problem_, layout, blocks, one_commonest_);
  return layer.model.total() - layer.late_gradients;
}

bool Bounds::layers_can_fit(const Layout& layout, double layer_state,
                            const LayerCosts& costs) const {
  return has_room(layout, layer_state, costs[commonest_].pass.kept.total());
}

bool Bounds::layers_can_fit(const Layout& layout, double layer_state, const PricedBlocks& blocks,
                            Modules recomputed) const {
  // A profile may have measured less than the operators say.
  if (problem_.layers || offloads_activations(layout.offload)) return true;
  double kept = 0;
  for (const int block : problem_.towers.kinds[commonest_].blocks) {
    for (const Operator& op : blocks[block].operators)
      kept += (op.freed_by & recomputed) == 0 ? op.kept : 0;
  }
  return has_room(layout, layer_state, kept);
}

bool Bounds::has_room(const Layout& layout, double layer_state, double kept) const {
  const Pipeline pipeline = pipeline_of(problem_, layout);
  const auto fitting_on = [&](int stage) {
    return std::floor(room_ /
                      (layer_state + pipeline.schedule->least_in_flight(pipeline, stage) * kept));
  };
  const double at_least = fitting_on(0);
  double layers = 0;
  for (int stage = layout.pp - 1; stage >= 0 && layers < layers_[commonest_]; --stage) {
    const double fitting = fitting_on(stage);
    // No earlier stage holds fewer micro-batches.
    if (layers + fitting * (stage + 1) < layers_[commonest_]) return false;
    // Nor more than the first.
    if (layers + at_least * (stage + 1) >= layers_[commonest_]) return true;
    layers += fitting;
  }
  return layers >= layers_[commonest_];
}

double Bounds::excess(const Chunks& chunks, const Step& step, const LayerCosts& costs,
                      int stage) const {
  const Pipeline& pipeline = step.pipeline();
  const StageState& state = step.state(stage);
  return sum_over(chunks.on_stage(stage), costs,
                  [](const PassCost& pass) { return pass.kept.activations; }) -
         (room_ - state.allocated() - state.outside) /
             pipeline.schedule->least_in_flight(pipeline, stage);
}

bool Bounds::split_can_fit(const Layout& layout, const Chunks& chunks, const Step& step,
                           const LayerCosts& costs) const {
  for (int stage = 0; stage < layout.pp; ++stage) {
    if (excess(chunks, step, costs, stage) > 0) return false;
  }
  return true;
}

int Bounds::fewest_recomputed(const Layout& layout, const Chunks& chunks, const Step& step,
                              const LayerCosts& plain, const LayerCosts& whole) const {
  double saving = 1;  // of the layer that saves most
  for (std::size_t kind = 0; kind < plain.size(); ++kind) {
    if (!problem_.towers.kinds[kind].in_body()) continue;
    saving =
        std::max(saving, plain[kind].pass.kept.activations - whole[kind].pass.kept.activations);
  }
  double layers = 0;
  for (int stage = 0; stage < layout.pp; ++stage)
    layers = std::max(layers, excess(chunks, step, plain, stage) / saving / layout.vpp);
  return static_cast<int>(std::min<double>(layers, chunks.largest()));
}

}  // namespace autotune
