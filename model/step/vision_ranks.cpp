#include "model/step/vision_ranks.h"

#include <fmt/format.h>

#include "model/step/step.h"

namespace autotune {

// Each rank has the whole tower, and takes its share of a round of micro-batches in one pass. It
// works one round ahead of the pipeline, and keeps each until its gradient has come back.
void add_vision_ranks(Estimate& result, const Problem& problem) {
  const int ranks = problem.training.vision_gpus;
  const Layout& decoder = result.layout;
  Problem tower = problem;
  tower.training.vision_gpus = 0;
  tower.cluster.gpus = ranks;
  Layout layout{.dp = ranks};
  layout.micro_batch = ceil_div(decoder.dp * decoder.micro_batch, ranks);
  const Placements placements = place_groups(tower.cluster, layout);
  PricedBlocks blocks(tower);
  blocks.update(layout, placements);
  const LayerCosts costs = decoder.recompute == Recompute::full
                               ? recomputed_layer_costs(tower, layout, blocks)
                               : layer_costs(tower, layout, blocks, 0);
  PassCost pass;
  std::vector<int> layers(costs.size());
  for (const int kind : tower.towers.list.front().layers) {
    pass.append(costs[kind].pass, 1);
    ++layers[kind];
  }

  const int passes = ceil_div(ceil_div(problem.training.global_batch, ranks), layout.micro_batch);
  const int in_pipeline = decoder.pp * (decoder.vpp > 1 ? 2 : 1);
  PassCost held;
  held.append(pass, std::min(passes, in_pipeline + 1));
  held.forward_peak.raise_to(held.backward_peak);
  const StageState state = stage_state(tower, layout, blocks, layers);
  const StageMemory memory = stage_memory(tower, state, {.peak = held.forward_peak});
  const Bytes required = to_bytes(memory.required) + problem.cluster.memory_margin;
  result.required_bytes = std::max(result.required_bytes, required);
  result.peak_allocated_bytes = std::max(result.peak_allocated_bytes, to_bytes(memory.allocated));
  result.peak_reserved_bytes = std::max(result.peak_reserved_bytes, to_bytes(memory.reserved));
  result.oom_risk =
      std::max(result.oom_risk, oom_risk(memory, static_cast<double>(result.capacity_bytes)));

  // The slower side sets the pace, and waits once for the other.
  const StepEnd end = step_end(tower, layout, placements, state);
  const Seconds each_s = pass.forward_s + pass.backward_s;
  const Seconds own_s = passes * each_s + end.reduce_s + end.optimizer_s + end.gather_s;
  const Seconds trip_s = result.step_s * decoder.pp / (result.micro_batches + decoder.pp - 1);
  const Seconds step_s = std::max(result.step_s + each_s, own_s + trip_s);
  result.time.bubble += step_s - result.step_s;
  result.step_s = step_s;
  result.notes.push_back(
      fmt::format("The vision tower has {} of the GPUs. Each needs {:.1f} GiB, and works for "
                  "{:.0f}% of the step. No measured run checks this.",
                  ranks, static_cast<double>(required) / kGiB, 100 * own_s / step_s));
}

}  // namespace autotune
