#include "search/room.h"

#include <algorithm>
#include <cmath>

#include "model/core/layout_keys.h"
#include "model/layers/counts.h"
#include "search/bounds.h"

namespace autotune {
namespace {

// For a parameter, in every precision and sharding.
constexpr double kLeastAdamBytes = 16;
constexpr double kLeastTrainedBytes = 6;  // under any optimizer
constexpr double kLeastFrozenBytes = 0.5;
constexpr double kRounding = 1e-9;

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
         std::min(1.0, scales.activations) / std::min(1.0, scales.needed) * (1 + kRounding);
}

// memory_margin is kept free beside one deviation, and the risk does not count it.
double margin_of_state(const Problem& problem, bool safe_only) {
  const double deviations = safe_only && problem.cluster.memory_margin == 0 ? kUnsafeDeviations : 1;
  const double stated = problem.spec().memory_error;
  return deviations * problem.calibration.memory.error *
         (stated > 0 ? stated : (problem.calibration.*problem.slack()).error_of_state);
}

// The peak may be of any kind of tensor.
double least_slack(const Slack& slack) {
  return std::min({slack.least_of_activations, slack.least_of_logits, slack.least_of_temporaries});
}

}  // namespace

Room::Room(const Problem& problem, bool may_offload, bool safe_only)
    : problem_(problem),
      layers_(problem.towers.counts(problem.model.mtp_layers)),
      commonest_(commonest_kind(problem)),
      room_(room_of(problem)),
      of_state_(margin_of_state(problem, safe_only)),
      of_kept_(1 + least_slack(problem.calibration.*problem.slack())),
      least_state_(least_state(problem, may_offload)) {}

double Room::need_of(const Part& part) const {
  return part.allocated + of_state_ * std::max(0.0, part.allocated - part.frozen);
}

bool Room::holds_slice(const PricedBlocks& blocks) const {
  double most = least_state_;
  // A profile may have measured less than the operators say.
  for (int block = 0; !problem_.layers && block < blocks.size(); ++block) {
    for (const Operator& op : blocks[block].operators) {
      // A routed operator's transient can shrink with ep; what it keeps cannot.
      most = std::max(most, op.kept + (op.routed ? 0 : op.backward_transient));
    }
  }
  return most + problem_.calibration.outside.context_bytes <= room_;
}

double Room::state(const Layout& layout, const PricedBlocks& blocks) const {
  const StageState whole = stage_state(problem_, layout, blocks, layers_);
  return whole.model.total() / layout.pp + whole.outside;
}

bool Room::holds_state(const Layout& layout, const PricedBlocks& blocks) const {
  const Cluster& cluster = problem_.cluster;
  const StageState whole = stage_state(problem_, layout, blocks, layers_);
  const double host = whole.model.host / layout.pp * cluster.gpus / nodes_of(cluster);
  const double all = std::max(whole.model.total(), need_of({whole.of_layers(), whole.frozen}));
  return all / layout.pp + whole.outside <= room_ &&
         host <= static_cast<double>(cluster.host_memory) * (1 + kRounding);
}

double Room::state(const Layout& layout, int block, const Parameters& experts) const {
  const double each = Sharding(problem_, layout).state(experts).total();
  return each * problem_.towers.occurrences(block, layers_) / layout.pp;
}

// A step's only backward pass may make its gradients after the peak.
double Room::most_state() const {
  const Training& training = problem_.training;
  const bool all_count =
      training.lora.rank == 0 && training.frozen == 0 && !problem_.spec().frees_gradients;
  return (room_ - problem_.calibration.outside.context_bytes) / (all_count ? 1 + of_state_ : 1);
}

// No buffer shrinks when a stage gets more layers.
Room::Needs Room::needs(const Layout& layout, const PricedBlocks& blocks) const {
  const auto state_of = [&](int kind) { return layer_state(problem_, layout, blocks, kind); };
  const StageState layer = state_of(commonest_);
  Needs needs{.layer = {layer.of_layers(), layer.frozen},
              .buffers = {layer.buffers - layer.copies},
              .outside = layer.outside};
  if (layout.pp == 1) return needs;
  const StageState embedding = state_of(problem_.towers.kind_at(Place::embedding));
  const StageState head = state_of(problem_.towers.kind_at(Place::head));
  needs.embedding = {embedding.of_layers(), embedding.frozen};
  needs.head = {head.of_layers(), head.frozen};
  return needs;
}

double Room::layer_need(const Pipeline& pipeline, int stage, const Needs& needs,
                        double kept) const {
  return need_of(needs.layer) +
         of_kept_ * pipeline.schedule->least_in_flight(pipeline, stage) * kept;
}

bool Room::holds_layers(const Layout& layout, const Needs& needs, const LayerCosts& costs) const {
  return holds_layers(layout, needs, costs[commonest_].pass.kept.total());
}

bool Room::holds_layers(const Layout& layout, const Needs& needs, const PricedBlocks& blocks,
                        Modules recomputed) const {
  // A profile may have measured less than the operators say.
  if (problem_.layers || offloads_activations(layout.offload)) return true;
  double kept = 0;
  for (const int block : problem_.towers.kinds[commonest_].blocks) {
    for (const Operator& op : blocks[block].operators)
      kept += (op.freed_by & recomputed) == 0 ? op.kept : 0;
  }
  return holds_layers(layout, needs, kept);
}

// A stage that has both ends may have one table for the two.
bool Room::holds_layers(const Layout& layout, const Needs& needs, double kept) const {
  const Pipeline pipeline = pipeline_of(problem_, layout);
  const int last = pipeline.stage_of(pipeline.chunks() - 1);
  const int wanted = layers_[commonest_];
  const double free = room_ - needs.outside - need_of(needs.buffers);
  const double head = need_of(needs.head);
  const auto fitting = [&](int stage, double ends) {
    return std::floor(std::max(0.0, free - ends) / layer_need(pipeline, stage, needs, kept));
  };
  double layers = fitting(0, std::max(need_of(needs.embedding), last == 0 ? head : 0));
  if (last > 0) layers += fitting(last, head);
  const double at_least = fitting(0, 0);
  for (int stage = layout.pp - (last > 0 ? 2 : 1); stage > 0; --stage) {
    // No stage holds more micro-batches than the first, nor fewer than a later one.
    if (layers + at_least * stage >= wanted) return true;
    const double own = fitting(stage, 0);
    if (layers + own * stage < wanted) return false;
    layers += own;
  }
  return layers >= wanted;
}

double Room::excess(const Chunks& chunks, const Step& step, const LayerCosts& costs,
                    int stage) const {
  const Pipeline& pipeline = step.pipeline();
  const StageState& state = step.state(stage);
  return sum_over(chunks.on_stage(stage), costs,
                  [](const PassCost& pass) { return pass.kept.activations; }) -
         (room_ - need_of({state.allocated(), state.frozen}) - state.outside) /
             (of_kept_ * pipeline.schedule->least_in_flight(pipeline, stage));
}

bool Room::holds_split(const Chunks& chunks, const Step& step, const LayerCosts& costs) const {
  for (int stage = 0; stage < step.pipeline().pp; ++stage) {
    if (excess(chunks, step, costs, stage) > 0) return false;
  }
  return true;
}

int Room::fewest_recomputed(const Chunks& chunks, const Step& step, const LayerCosts& plain,
                            const LayerCosts& whole) const {
  double saving = 1;  // of the layer that saves most
  for (std::size_t kind = 0; kind < plain.size(); ++kind) {
    if (!problem_.towers.kinds[kind].in_body()) continue;
    saving =
        std::max(saving, plain[kind].pass.kept.activations - whole[kind].pass.kept.activations);
  }
  const Pipeline& pipeline = step.pipeline();
  double layers = 0;
  for (int stage = 0; stage < pipeline.pp; ++stage)
    layers = std::max(layers, excess(chunks, step, plain, stage) / saving / pipeline.vpp);
  return static_cast<int>(std::min<double>(layers, chunks.largest()));
}

}  // namespace autotune
