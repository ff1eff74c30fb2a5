#include "model/stage_memory.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace autotune {
namespace {

// Assumed, not fitted: docs/model.md gives the reason for each.
constexpr double kWorkspaceBytes = 64 * kMiB;  // cuBLAS's
constexpr double kOverlapBuffers = 10;         // Transformer Engine's, one to a collective
constexpr double kSlackUnderPressure = 0.5;  // what remains once the allocator has freed its cache
constexpr double kMemoryError = 0.015;
constexpr double kRoutingError = 0.05;  // of activations: real routing loads ranks unevenly

constexpr double kAdamMomentBytes = 8;

double outside_allocator(const Problem& problem, const Layout& layout) {
  const bool moe = problem.model.experts > 0;
  double groups = 0;
  for (const int size :
       {problem.cluster.gpus, layout.tp, layout.cp, layout.pp, layout.dp * layout.cp, layout.ep,
        layout.etp, moe ? problem.edp(layout) : 1}) {
    if (size > 1) ++groups;
  }
  const double overlap =
      layout.tp_overlap ? kOverlapBuffers * layout.tp * hidden_state_bytes(problem, layout) : 0;
  const OutsideMemory& outside = problem.calibration.outside;
  return outside.context_bytes + groups * outside.communicator_bytes + overlap;
}

}  // namespace

double hidden_state_bytes(const Problem& problem, const Layout& layout) {
  return 1.0 * layout.micro_batch * problem.training.seq_len / layout.cp /
         (layout.sequence_parallel ? layout.tp : 1) * problem.model.hidden *
         problem.activation_bytes();
}

double optimized_parameters(const Problem& problem, const Layout& layout, const Parameters& held) {
  if (layout.zero_stage == 0) return held.dense + held.expert;
  return held.dense / (layout.dp * layout.cp) + held.expert / problem.edp(layout);
}

StageState stage_state(const Problem& problem, const Layout& layout, const ShardCost& shard,
                       const PerUnit<int>& units) {
  const Model& model = problem.model;
  std::array<int, kBlockKinds> blocks{};
  for (std::size_t index = 0; index < kUnits; ++index) {
    const auto unit = static_cast<Unit>(index);
    if (units[unit] == 0) continue;
    const UnitBlocks parts = blocks_of(model, unit);
    for (const BlockKind kind : parts.list()) blocks[static_cast<std::size_t>(kind)] += units[unit];
  }

  StageState state;
  double weight_shapes = 0;
  for (std::size_t index = 0; index < kBlockKinds; ++index) {
    const auto kind = static_cast<BlockKind>(index);
    if (blocks[index] == 0) continue;
    const bool one_copy = kind == BlockKind::embedding || kind == BlockKind::head;
    state.parameters.add(shard[kind].parameters, one_copy ? 1 : blocks[index]);
    weight_shapes += shard[kind].weight_shapes;
  }

  const Operator& table = shard[BlockKind::embedding].operators.front();
  const bool embeds = units[Unit::embedding] > 0 || units[Unit::mtp] > 0;
  const bool tied = model.tied_embeddings && model.head == 0;
  const bool tied_head = tied && units[Unit::head] > 0;
  if (embeds && tied_head) state.parameters.add({table.parameters, 0, table.padding}, -1);
  if (layout.pp > 1 && (embeds || tied_head) && (tied || model.mtp_layers > 0)) {
    state.shared_parameters = table.parameters;
  }

  const Parameters& held = state.parameters;
  const double element = problem.activation_bytes();
  const double master = element < kFp32Bytes ? kFp32Bytes : 0;
  const auto optimizer_bytes = [&](const Parameters& parameters) {
    return optimized_parameters(problem, layout, parameters) * (master + kAdamMomentBytes);
  };
  // fp8 weights are held in both orientations: in place of the bf16 ones if the distributed
  // optimizer gathers them so, and otherwise beside them.
  state.weights =
      (held.dense + held.expert) * element + (layout.zero_stage == 0 ? 2 * held.fp8 : 0);
  state.gradients = (held.dense + held.expert) * problem.gradient_bytes();
  state.optimizer = optimizer_bytes(held);
  if (problem.gradient_bytes() < kFp32Bytes) {  // Adam reads an fp32 copy
    state.optimizer_transient = optimized_parameters(problem, layout, held) * kFp32Bytes;
  }

  const double hidden = hidden_state_bytes(problem, layout);
  state.buffers = kWorkspaceBytes + held.padding * (element + problem.gradient_bytes()) +
                  optimizer_bytes({.dense = held.padding});
  if (problem.traits().keeps_dummy_gradients) state.buffers += weight_shapes * element;
  // The head's gathered input stays allocated, as do tensors received ahead of their turn.
  if (layout.sequence_parallel && units[Unit::head] > 0) state.buffers += hidden * layout.tp;
  if (layout.pp > 1) state.buffers += (layout.vpp > 1 ? 4 : 1) * hidden;
  state.outside = outside_allocator(problem, layout);
  return state;
}

StageMemory stage_memory(const Problem& problem, const StageState& state, const Usage& in_flight) {
  const RunConstants& run = problem.calibration.run;
  StageMemory memory{.usage = in_flight};
  memory.usage.raise_to({.transient = state.optimizer_transient});
  memory.allocated = state.allocated() + memory.usage.total();

  const double slack = run.slack_of_activations * in_flight.activations +
                       run.slack_of_largest * (in_flight.logits + in_flight.transient);
  memory.reserved = memory.allocated + slack;
  memory.required = memory.allocated + kSlackUnderPressure * slack + state.outside;
  const bool routes_freely = problem.model.experts > 0 && problem.training.capacity_factor == 0;
  memory.error =
      kMemoryError * memory.required +
      (routes_freely ? kRoutingError * (in_flight.activations + in_flight.transient) : 0);
  return memory;
}

double oom_risk(const StageMemory& memory, double capacity) {
  return std::erfc((capacity - memory.required) / memory.error / std::numbers::sqrt2) / 2;
}

}  // namespace autotune
