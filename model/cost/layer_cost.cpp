#include "model/cost/layer_cost.h"

#include <algorithm>
#include <utility>

#include "model/cost/corrector.h"
#include "model/cost/per_op.h"
#include "model/cost/split_cost.h"
#include "model/layers/autocast.h"
#include "model/layers/blocks/vision.h"
#include "model/state/offload.h"

namespace autotune {
namespace {

constexpr std::array kMicroBatchCauses{&TimeByCause::gemm,
                                       &TimeByCause::attention,
                                       &TimeByCause::elementwise,
                                       &TimeByCause::recompute,
                                       &TimeByCause::host,
                                       &TimeByCause::tp_communication,
                                       &TimeByCause::cp_communication,
                                       &TimeByCause::ep_communication,
                                       &TimeByCause::dp_communication,
                                       &TimeByCause::offload};

// Walks a block's tensors. A recomputed module's are missing until the backward pass reaches it,
// and are then rebuilt on top of all that came before.
void add_memory(PassCost& pass, const Operators& block, Modules recomputed, double beside_norms) {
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
    const double held = pass.kept.total() + rebuilt;
    const auto raise = [&](Usage& peak, double transient) {
      if (held + transient <= peak.total()) return;
      peak = pass.kept.plus(op.logits ? Usage{0, transient, rebuilt}
                                      : Usage{0, 0, transient + rebuilt});
    };
    // A linear layer's output is its transient or what it keeps, not both.
    const bool linear = std::holds_alternative<Matmul>(op.work);
    raise(pass.forward_peak, std::max(0.0, op.forward_transient - (linear ? op.kept : 0)));
    raise(pass.backward_peak, op.backward_transient + (is_norm(op.role) ? beside_norms : 0));
    // The first operator after a module still reads its output.
    if (rerun == 0 && linear) rebuilt = 0;
  }
}

// From one layer's wait for the GPU to the next one's. It empties the queue,
// so each operator starts only once the host has queued it and the one before has ended.
Seconds between_syncs(const PricedBlocks& blocks, const LayerKind& layer) {
  struct Stretch {
    Seconds gpu_s = 0;
    Seconds host_s = 0;
    Seconds end_s = 0;  // if it starts on an empty queue
  };
  Stretch stretch;
  Stretch before;
  for (const int index : layer.blocks) {
    const PricedBlock& block = blocks[index];
    for (std::size_t i = 0; i < block.prices.size(); ++i) {
      const Price& price = block.prices[i];
      stretch.gpu_s += price.forward_s;
      stretch.host_s += price.forward_host_s;
      stretch.end_s = std::max(stretch.end_s, stretch.host_s) + price.forward_s;
      if (std::holds_alternative<HostSync>(block.operators[i].work))
        before = std::exchange(stretch, {});
    }
  }
  return std::max(stretch.end_s + before.gpu_s, stretch.host_s + before.end_s);
}

// The host queues a pass while the GPU runs it, so the slower of the two sets the pace.
LayerCost layer_cost(const RunConstants& run, const PricedBlocks& blocks, const LayerKind& layer,
                     Modules recomputed, double beside_norms) {
  LayerCost cost;
  PassCost& pass = cost.pass;
  Seconds forward_host_s = 0;
  Seconds backward_host_s = 0;
  bool syncs = false;
  for (const int index : layer.blocks) {
    const PricedBlock& block = blocks[index];
    add_memory(pass, block.operators, recomputed, beside_norms);
    for (std::size_t i = 0; i < block.prices.size(); ++i) {
      const Price& price = block.prices[i];
      const double rerun = (block.operators[i].rerun_by & recomputed) != 0 ? 1 : 0;
      cost.causes.*price.cause += price.forward_s + price.backward_s;
      cost.causes.recompute += rerun * price.forward_s;
      pass.forward_s += price.forward_s;
      pass.backward_s += price.backward_s + rerun * price.forward_s;
      syncs = syncs || std::holds_alternative<HostSync>(block.operators[i].work);
      forward_host_s += price.forward_host_s;
      backward_host_s += price.backward_host_s + rerun * price.forward_host_s;
    }
  }
  const auto wait_for_host = [&cost](Seconds& gpu_s, Seconds both_s) {
    cost.causes.host += both_s - gpu_s;
    gpu_s = both_s;
  };
  wait_for_host(pass.forward_s, syncs
                                    ? between_syncs(blocks, layer)
                                    : overlapped(pass.forward_s, forward_host_s, run.host_serial));
  wait_for_host(pass.backward_s, overlapped(pass.backward_s, backward_host_s, run.host_serial));
  return cost;
}

Seconds spared_time(const PricedBlocks& blocks, const LayerKind& layer) {
  const PricedBlock& last = blocks[layer.blocks.back()];
  const auto spared = std::ranges::find_if(last.operators, &Operator::spared);
  return spared == last.operators.end() ? 0
                                        : last.prices[spared - last.operators.begin()].forward_s;
}

// What per-op checkpointing keeps of a layer, and the time that this spares.
std::pair<double, Seconds> saved_per_op(const Problem& problem, const Layout& layout,
                                        const PricedBlocks& blocks, const LayerKind& layer) {
  PerOpPolicy policy(problem.towers.blocks[layer.blocks.front()].sizes, layout,
                     problem.activation_bytes());
  std::pair<double, Seconds> sums;
  for (const int index : layer.blocks) {
    const PricedBlock& block = blocks[index];
    for (std::size_t i = 0; i < block.prices.size(); ++i) {
      const Saved saved = policy.next(block.operators[i]);
      sums.first += saved.bytes;
      sums.second += saved.share * block.prices[i].forward_s;
    }
  }
  return sums;
}

// An unfused norm keeps a copy of its input, so the checkpoint is no part of what is rebuilt.
void recompute_whole(LayerCost& cost, double input_bytes, bool keeps_input, Seconds spared_s) {
  PassCost& pass = cost.pass;
  // The first forward pass keeps nothing, so it never needs more than the second.
  pass.backward_peak.raise_to(pass.forward_peak);
  const double rebuilt = pass.backward_peak.total() - (keeps_input ? input_bytes : 0);
  pass.backward_peak = {input_bytes, 0, std::max(0.0, rebuilt)};
  pass.kept = pass.forward_peak = {.activations = input_bytes};
  cost.causes.recompute = pass.forward_s - spared_s;
  pass.backward_s += cost.causes.recompute;
}

// transformers' Gemma 4 stores the keys and values of the last layer of each kind, for layers that
// might share them. Rebuilt, they keep the norms that made them alive to the end of the pass.
double stored_keys_bytes(const Problem& problem, const PricedBlocks& blocks) {
  if (!problem.model.value_norm || !loads_from_transformers(problem.training)) return 0;
  double bytes = 0;
  for (int index = 0; index < blocks.size(); ++index) {
    if (!problem.towers.blocks[index].sizes.value_norm ||
        !problem.towers.blocks[index].is(Part::mixer))
      continue;
    for (const Operator& op : blocks[index].operators) {
      if (is_norm(op.role) && op.role != Role::q_norm && op.role != Role::post_norm)
        bytes += op.kept;
    }
  }
  return bytes;
}

// A neighbouring layer's weights and gradients travel while this one computes.
void add_sharding(LayerCost& cost, const PricedBlocks& blocks, const LayerKind& layer,
                  double overlap_cost, bool recomputed) {
  ShardTraffic forward;
  ShardTraffic backward;
  for (const int index : layer.blocks) {
    forward.add(blocks[index].forward);
    backward.add(blocks[index].backward);
    if (recomputed) backward.add(blocks[index].recomputed);
  }
  const auto add = [&cost, overlap_cost](Seconds& pass_s, const ShardTraffic& traffic) {
    const Seconds beside_s = traffic.dp_s + traffic.offload_s;
    const Seconds shown_s = exposed(beside_s, pass_s, overlap_cost);
    const Seconds offload_s = traffic.offload_s > 0 ? shown_s * traffic.offload_s / beside_s : 0;
    pass_s += shown_s + traffic.waited_s;
    cost.causes.dp_communication += shown_s - offload_s + traffic.waited_s;
    cost.causes.offload += offload_s;
  };
  add(cost.pass.forward_s, forward);
  add(cost.pass.backward_s, backward);
}

double pinned_bytes(const PricedBlocks& blocks, const LayerKind& layer) {
  double bytes = 0;
  for (const int index : layer.blocks) {
    for (const Operator& op : blocks[index].operators) bytes += op.pinned;
  }
  return bytes;
}

// What a layer keeps waits on the host. Megatron copies it while the neighbouring layer computes,
// and so holds both; PyTorch's save_on_cpu copies it in line. Returns the neighbour's bytes.
double offload_kept(LayerCost& cost, const Problem& problem, double pinned) {
  PassCost& pass = cost.pass;
  const bool overlaps = problem.spec().activation_offload == ActivationOffload::layers;
  const double bytes = std::exchange(pass.kept.activations, pinned) - pinned;
  const Seconds copy_s = host_link_time(bytes, problem.cluster);
  for (Seconds* pass_s : {&pass.forward_s, &pass.backward_s}) {
    const Seconds wait_s = overlaps ? std::max(0.0, copy_s - *pass_s) : copy_s;
    *pass_s += wait_s;
    cost.causes.offload += wait_s;
  }
  const double neighbour = overlaps ? bytes : 0;
  pass.forward_peak.activations += neighbour;
  pass.backward_peak.activations += neighbour;
  return neighbour;
}

// Not the ends of a tower, nor a layer that the backward pass does not reach.
bool is_recomputed(const LayerKind& layer, const PricedBlocks& blocks) {
  return layer.in_body() || layer.place == Place::mtp ||
         (layer.place == Place::encoder && blocks[layer.blocks.front()].differentiated);
}

double layer_input_bytes(const Problem& problem, const Layout& layout, const LayerKind& layer) {
  const Tower& tower = problem.towers.tower_of(layer);
  return layer.in_encoder() ? hidden_state_bytes(problem, vision_layout(problem, layout), tower)
                            : hidden_state_bytes(problem, layout, tower);
}

// Turns the cost of a layer into that of one which is rerun from a `checkpoint` of its inputs.
void rerun(LayerCost& cost, const Problem& problem, const Layout& layout,
           const PricedBlocks& blocks, const LayerKind& layer, double checkpoint, bool fused,
           bool whole) {
  const auto [saved, spared_s] = whole ? std::pair{0.0, spared_time(blocks, layer)}
                                       : saved_per_op(problem, layout, blocks, layer);
  cost.pass.forward_peak.transient += checkpoint;  // the output's gradient waits meanwhile
  recompute_whole(cost, checkpoint + saved, fused, spared_s);
  if (!layer.in_encoder()) cost.pass.backward_peak.transient += stored_keys_bytes(problem, blocks);
  const double pinned = pinned_bytes(blocks, layer);
  for (Usage* usage : {&cost.pass.kept, &cost.pass.forward_peak, &cost.pass.backward_peak})
    usage->activations += pinned;
}

LayerCosts costs_of(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                    Modules recomputed, bool whole) {
  const double overlap_cost = layout.dp_overlap ? problem.calibration.run.overlap_cost : 1;
  const bool offloads = offloads_activations(layout.offload) &&
                        (whole || recompute_under_offload(problem) == Recompute::none);
  double last_layer = 0;  // which stays on the GPU while the head runs
  // In a rebuilt layer, a 16-bit input lives beside the norm's fp32 copy of it.
  const bool copies =
      loads_from_transformers(problem.training) && !autocasts(problem.training, layout);
  const Towers& towers = problem.towers;
  LayerCosts costs;
  costs.reserve(towers.kinds.size());
  for (const LayerKind& layer : towers.kinds) {
    const bool reruns = (whole || recomputed == kPerOp) && is_recomputed(layer, blocks);
    const bool fused = problem.fuses_norms(towers.blocks[layer.blocks.front()].sizes);
    const double input = reruns ? layer_input_bytes(problem, layout, layer) : 0;
    LayerCost& cost = costs.emplace_back(layer_cost(problem.calibration.run, blocks, layer,
                                                    recomputed, copies && !fused ? input : 0));
    const Corrector corrector(problem, layout, costs.size() - 1);
    corrector.correct(cost.pass);
    const double rebuilt = reruns ? cost.pass.kept.total() : 0;
    const double inputs = (layer.place == Place::mtp ? 2 : 1) * input;
    if (reruns) {
      rerun(cost, problem, layout, blocks, layer, corrector(Quantity::recomputed_layer, inputs),
            fused, whole);
    }
    if (offloads && layer.in_body())
      last_layer = std::max(last_layer, offload_kept(cost, problem, pinned_bytes(blocks, layer)));
    if (problem.spec().splits_backward())
      cost.split = split_cost(problem, layout, blocks, layer, cost, rebuilt);
    if (layout.zero_stage >= 2) add_sharding(cost, blocks, layer, overlap_cost, reruns);
  }
  PassCost& head = costs[towers.kind_at(Place::head)].pass;
  head.forward_peak.activations += last_layer;
  head.backward_peak.activations += last_layer;
  return costs;
}

}  // namespace

double hidden_state_bytes(const Problem& problem, const Layout& layout, const Tower& tower) {
  return 1.0 * layout.micro_batch * tower.length(problem.training) / layout.cp /
         (layout.sequence_parallel ? layout.tp : 1) * tower.width * weight_bytes(problem, layout);
}

LayerCosts layer_costs(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                       Modules recomputed) {
  return costs_of(problem, layout, blocks, recomputed, false);
}

LayerCosts recomputed_layer_costs(const Problem& problem, const Layout& layout,
                                  const PricedBlocks& blocks) {
  return costs_of(problem, layout, blocks, 0, true);
}

void add_causes(TimeByCause& sum, const TimeByCause& part, double times) {
  for (const auto cause : kMicroBatchCauses) sum.*cause += times * part.*cause;
}

}  // namespace autotune
