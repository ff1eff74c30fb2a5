#include "model/unit_cost.h"

#include <algorithm>

namespace autotune {
namespace {

constexpr std::array kMicroBatchCauses{&TimeByCause::gemm,
                                       &TimeByCause::attention,
                                       &TimeByCause::elementwise,
                                       &TimeByCause::recompute,
                                       &TimeByCause::host,
                                       &TimeByCause::tp_communication,
                                       &TimeByCause::cp_communication,
                                       &TimeByCause::ep_communication};

// Walks a block's tensors. A recomputed module's are missing until the backward pass reaches it,
// and are then rebuilt on top of all that came before.
void add_memory(PassCost& pass, const Block& block, Modules recomputed) {
  double rebuilt = 0;
  Modules open = 0;  // the recomputed modules that `rebuilt` belongs to
  for (const Operator& op : block) {
    const Modules rerun = op.rerun_by & recomputed;
    if (rerun != 0 && (rerun & open) == 0) rebuilt = 0;
    if (rerun != 0) open = rerun;
    if ((op.freed_by & recomputed) != 0) {
      rebuilt += op.kept;
    } else {
      (op.logits ? pass.kept.logits : pass.kept.activations) += op.kept;
    }
    const auto with = [&](double transient) {
      return pass.kept.plus(op.logits ? Usage{0, transient, rebuilt}
                                      : Usage{0, 0, transient + rebuilt});
    };
    // A linear layer's output is its transient or what it keeps, not both.
    const bool linear = std::holds_alternative<Matmul>(op.work);
    pass.forward_peak.raise_to(with(std::max(0.0, op.forward_transient - (linear ? op.kept : 0))));
    pass.backward_peak.raise_to(with(op.backward_transient));
    // The first operator after a module still reads its output.
    if (rerun == 0 && linear) rebuilt = 0;
  }
}

// The host queues a pass while the GPU runs it, so the slower of the two sets the pace.
UnitCost unit_cost(const ShardCost& shard, const UnitBlocks& blocks, Modules recomputed) {
  UnitCost cost;
  PassCost& pass = cost.pass;
  Seconds forward_host_s = 0;
  Seconds backward_host_s = 0;
  for (const BlockKind kind : blocks.list()) {
    const PricedBlock& block = shard[kind];
    add_memory(pass, block.operators, recomputed);
    for (std::size_t i = 0; i < block.prices.size(); ++i) {
      const Price& price = block.prices[i];
      const double rerun = (block.operators[i].rerun_by & recomputed) != 0 ? 1 : 0;
      cost.causes.*price.cause += price.forward_s + price.backward_s;
      cost.causes.recompute += rerun * price.forward_s;
      pass.forward_s += price.forward_s;
      pass.backward_s += price.backward_s + rerun * price.forward_s;
      forward_host_s += price.forward_host_s;
      backward_host_s += price.backward_host_s + rerun * price.forward_host_s;
    }
  }
  const auto wait_for_host = [&cost](Seconds& gpu_s, Seconds host_s) {
    cost.causes.host += std::max(0.0, host_s - gpu_s);
    gpu_s = std::max(gpu_s, host_s);
  };
  wait_for_host(pass.forward_s, forward_host_s);
  wait_for_host(pass.backward_s, backward_host_s);
  return cost;
}

}  // namespace

UnitBlocks blocks_of(const Model& model, Unit unit) {
  UnitBlocks blocks;
  if (is_layer(unit)) {
    const LayerKind kind{.windowed = unit == Unit::windowed_dense || unit == Unit::windowed_moe,
                         .moe = unit >= Unit::moe};
    blocks = {{kind.attention(), kind.mlp()}, 2};
  } else if (unit == Unit::mtp) {
    const LayerKind kind = mtp_kind(model);
    blocks = {{BlockKind::mtp_merge, BlockKind::embedding, kind.attention(), kind.mlp()}, 4};
  } else {
    blocks = {{unit == Unit::head ? BlockKind::head : BlockKind::embedding}, 1};
  }
  const auto list = blocks.list();
  const auto present = [&model](BlockKind kind) { return has_block(model, kind); };
  return std::all_of(list.begin(), list.end(), present) ? blocks : UnitBlocks{};
}

UnitCosts unit_costs(const Model& model, const ShardCost& shard, Modules recomputed) {
  UnitCosts costs;
  for (std::size_t index = 0; index < kUnits; ++index) {
    const auto unit = static_cast<Unit>(index);
    costs[unit] = unit_cost(shard, blocks_of(model, unit), recomputed);
  }
  return costs;
}

UnitCosts recomputed_unit_costs(const UnitCosts& plain, double input_bytes) {
  UnitCosts costs = plain;
  for (std::size_t index = 0; index < kUnits; ++index) {
    const auto unit = static_cast<Unit>(index);
    if (unit == Unit::embedding || unit == Unit::head) continue;
    PassCost& pass = costs[unit].pass;
    const double kept = unit == Unit::mtp ? 2 * input_bytes : input_bytes;
    // The first forward pass keeps nothing, so it never needs more than the second.
    pass.backward_peak.raise_to(pass.forward_peak);
    pass.backward_peak = {kept, 0, std::max(0.0, pass.backward_peak.total() - kept)};
    pass.kept = pass.forward_peak = {.activations = kept};
    pass.backward_s += pass.forward_s;
    costs[unit].causes.recompute = pass.forward_s;
  }
  return costs;
}

void add_causes(TimeByCause& sum, const TimeByCause& part, double times) {
  for (const auto cause : kMicroBatchCauses) sum.*cause += times * part.*cause;
}

}  // namespace autotune
