#include "model/stage_memory.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/autocast.h"
#include "model/ddp.h"
#include "model/offload.h"
#include "model/transformers.h"

namespace autotune {
namespace {

// Assumed, not fitted: docs/model.md gives the reason for each.
constexpr double kWorkspaceBytes = 64 * kMiB;  // cuBLAS's
constexpr double kOverlapBuffers = 10;         // Transformer Engine's, one to a collective
constexpr double kMegatronError = 0.02;

double outside_allocator(const Problem& problem, const Layout& layout) {
  const bool moe = problem.model.experts > 0;
  double groups = 0;
  for (const int size : {problem.cluster.gpus, layout.tp, layout.cp, layout.pp,
                         layout.dp * layout.cp, layout.ep, layout.etp, moe ? edp_of(layout) : 1}) {
    if (size > 1) ++groups;
  }
  const double overlap =
      layout.tp_overlap ? kOverlapBuffers * layout.tp * hidden_state_bytes(problem, layout) : 0;
  const OutsideMemory& outside = problem.calibration.outside;
  return outside.context_bytes + groups * outside.communicator_bytes + overlap;
}

// Transformer Engine spreads a grouped GEMM over four streams, each with a workspace of its own.
double grouped_gemm_workspaces(const Problem& problem) {
  if (!problem.traits().megatron_rules || !problem.training.grouped_gemm) return 0;
  const Architecture gpu = problem.cluster.gpu.architecture;
  const bool large = gpu == Architecture::hopper || gpu == Architecture::blackwell;
  return 4 * (large ? 32 : 4) * kMiB;
}

// What a stage's units add up to.
struct Holdings {
  Parameters parameters;
  Gatherable gatherable;
  Gatherable trained;
  std::array<int, kBlockKinds> blocks{};
  double weight_shapes = 0;
  double graph_pool = 0;  // all graphs share one, which nothing outside them can use
  int layers = 0;
};

// The weights that a gather brings, in elements as wide as an activation's.
double gathered(const Problem& problem, const Parameters& parameters) {
  return parameters.all() + parameters.frozen.bytes / problem.activation_bytes();
}

Holdings holdings_of(const Problem& problem, const ShardCost& shard, const PerUnit<int>& units) {
  Holdings held;
  auto& blocks = held.blocks;
  for (std::size_t index = 0; index < kUnits; ++index) {
    const auto unit = static_cast<Unit>(index);
    if (units[unit] == 0) continue;
    const UnitBlocks parts = blocks_of(problem.model, unit);
    double parameters = 0;
    double trained = 0;
    double matrix = 0;
    for (const BlockKind kind : parts.list()) {
      blocks[static_cast<std::size_t>(kind)] += units[unit];
      parameters += gathered(problem, shard[kind].parameters);
      trained += shard[kind].parameters.all();
      matrix = std::max(matrix, shard[kind].parameters.linears.largest);
    }
    if (!is_layer(unit)) continue;
    held.gatherable.layer = std::max(held.gatherable.layer, parameters);
    held.gatherable.matrix = std::max(held.gatherable.matrix, matrix);
    held.trained.layer = std::max(held.trained.layer, trained);
    held.layers += units[unit];
  }
  for (std::size_t index = 0; index < kBlockKinds; ++index) {
    const auto kind = static_cast<BlockKind>(index);
    if (blocks[index] == 0) continue;
    const bool one_copy = kind == BlockKind::embedding || kind == BlockKind::head;
    held.parameters.add(shard[kind].parameters, one_copy ? 1 : blocks[index]);
    held.weight_shapes += shard[kind].weight_shapes;
    held.graph_pool = std::max(held.graph_pool, shard[kind].graph_pool);
    if (!one_copy) continue;
    held.gatherable.outer += gathered(problem, shard[kind].parameters);
    held.trained.outer += shard[kind].parameters.all();
  }
  return held;
}

// Autocast's copies of the weights, and DDP's of the gradients. A framework that keeps 16-bit
// gradients beside an fp32 buffer keeps them in DDP's buckets.
double copied_bytes(const Problem& problem, const Layout& layout, const ShardCost& shard,
                    const Holdings& held) {
  double bytes = 0;
  for (std::size_t kind = 0; kind < kBlockKinds && autocasts(problem.training, layout); ++kind) {
    bytes += held.blocks[kind] * problem.activation_bytes() *
             cast_parameters(shard[static_cast<BlockKind>(kind)].operators);
  }
  if (runs_ddp(problem, layout) && !problem.keeps_two_gradients())
    bytes += held.parameters.all() * weight_bytes(problem, layout);
  return bytes;
}

// Sequences of unequal length are padded. Under sdpa each layer then keeps a mask, and keys and
// values for every query head, as it does with a window. A job cannot rule that batch out.
double padding_share(const Problem& problem, const Layout& layout, const ShardCost& shard,
                     const Holdings& held) {
  const Training& training = problem.training;
  if (!runs_sdpa(training, layout) || layout.micro_batch == 1 || training.document_len > 0)
    return 0;
  double kept = 0;
  for (std::size_t index = 0; index < kBlockKinds; ++index) {
    const auto kind = static_cast<BlockKind>(index);
    if (held.blocks[index] == 0 || kind == BlockKind::embedding || kind == BlockKind::head)
      continue;
    for (const Operator& op : shard[kind].operators) kept += held.blocks[index] * op.kept;
  }
  const Model& model = problem.model;
  const double tokens = 1.0 * layout.micro_batch * training.seq_len / layout.cp;
  const double repeated = 2.0 * (model.heads - model.kv_heads) * model.head_dim / layout.tp;
  const double layers = held.blocks[static_cast<std::size_t>(BlockKind::attention)];
  const double more = layers * tokens * (training.seq_len + repeated) * problem.activation_bytes();
  return kept > 0 ? more / kept : 0;
}

}  // namespace

StageState stage_state(const Problem& problem, const Layout& layout, const ShardCost& shard,
                       const PerUnit<int>& units) {
  const Model& model = problem.model;
  Holdings holdings = holdings_of(problem, shard, units);
  Parameters& held = holdings.parameters;
  const Operator& table = shard[BlockKind::embedding].operators.front();
  const bool tied = model.tied_embeddings && model.head == 0;
  const bool tied_head = tied && units[Unit::head] > 0;
  // Only the first stage lends its table to the head; an MTP layer elsewhere has a copy of its own.
  if (tied_head && units[Unit::embedding] > 0) {
    const Parameters lent = parameters_of(problem, table);
    held.add(lent, -1);
    holdings.gatherable.outer -= gathered(problem, lent);
    holdings.trained.outer -= lent.all();
  }
  holdings.gatherable.all = gathered(problem, held);
  holdings.trained.all = held.all();
  Parameters unpadded = held;
  unpadded.padding = 0;

  const Sharding sharding(problem, layout);
  StageState state{
      .parameters = held,
      .layer_parameters = holdings.trained.layer,
      .ddp_buckets = runs_ddp(problem, layout) ? ddp_buckets(problem, layout, shard, units) : 0,
      .model = sharding.state(unpadded),
      .buffers = kWorkspaceBytes + sharding.state({.padding = held.padding}).total() +
                 sharding.buffers(holdings.gatherable, holdings.trained),
      .optimizer_transient = sharding.optimizer_transient(held) + held.matrices.transient,
      .outside = outside_allocator(problem, layout),
      .padding = padding_share(problem, layout, shard, holdings)};
  // A profile measures Adam on the GPU.
  if (problem.layers && problem.training.optimizer == Optimizer::adam &&
      !offloads_optimizer(layout.offload)) {
    state.optimizer_transient = std::max(
        state.optimizer_transient, problem.layers->optimizer_bytes * sharding.optimized(held));
  }
  if (units[Unit::embedding] > 0) state.embedding_parameters = parameters_of(problem, table).all();
  const bool has_table = tied_head || units[Unit::embedding] > 0 || units[Unit::mtp] > 0;
  if (layout.pp > 1 && has_table && (tied || model.mtp_layers > 0))
    state.shared_parameters = table.parameters;

  if (held.expert > 0) state.buffers += grouped_gemm_workspaces(problem);
  state.buffers += copied_bytes(problem, layout, shard, holdings) + holdings.graph_pool;
  const double hidden = hidden_state_bytes(problem, layout);
  if (problem.traits().keeps_dummy_gradients)
    state.buffers += holdings.weight_shapes * problem.activation_bytes();
  // The head's gathered input stays allocated, as do tensors received ahead of their turn.
  if (layout.sequence_parallel && units[Unit::head] > 0) state.buffers += hidden * layout.tp;
  if (layout.pp > 1) state.buffers += (layout.vpp > 1 ? 4 : 1) * hidden;
  if (layout.sequence_parallel && problem.traits().releases_gathers_late)
    state.gathered = 2 * holdings.layers * hidden * (layout.tp - 1);
  return state;
}

StageMemory stage_memory(const Problem& problem, const StageState& state, const Usage& modelled) {
  const Slack& slack = problem.calibration.slack;
  const MemoryScales& scales = problem.calibration.memory;
  const Usage in_flight{scales.activations * modelled.activations,
                        scales.activations * modelled.logits,
                        scales.activations * modelled.transient};
  StageMemory memory{.usage = in_flight};
  memory.usage.raise_to({.transient = state.optimizer_transient});
  memory.allocated = state.allocated() + memory.usage.total();

  const double temporaries = in_flight.logits + in_flight.transient;
  const double least =
      slack.least_of_activations * in_flight.activations + slack.least_of_temporaries * temporaries;
  const double cached = slack.of_activations * in_flight.activations +
                        slack.of_temporaries * temporaries + slack.of_gathered * state.gathered;
  const double free =
      static_cast<double>(problem.cluster.gpu.memory) - state.outside - memory.allocated;
  memory.reserved = memory.allocated + std::max(least, std::min(cached, free));
  memory.evicted = std::clamp(cached - free, 0.0, cached);
  const double unseen = least + state.outside + state.padding * in_flight.activations;
  memory.likely = std::max(memory.allocated, scales.needed * (memory.allocated + unseen));
  memory.error = (problem.traits().megatron_rules ? kMegatronError : slack.error) * memory.likely;
  // Buffers that NCCL's stream still holds cannot be reused, so a cache that has no room for them
  // overflows again in every pass. Within the model's error of the limit, that is only likely.
  memory.refilled = state.gathered * std::min(1.0, memory.evicted / memory.error);
  memory.error *= scales.error;
  // A wrong "fits" costs far more than a wrong "does not".
  memory.required = memory.likely + memory.error;
  return memory;
}

double oom_risk(const StageMemory& memory, double capacity) {
  return std::erfc((capacity - memory.likely) / memory.error / std::numbers::sqrt2) / 2;
}

}  // namespace autotune
