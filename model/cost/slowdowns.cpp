#include "model/cost/slowdowns.h"

#include <algorithm>

namespace autotune {

std::optional<TimedLayer> timed_layer(const Towers& towers, int block) {
  const Block& described = towers.blocks[block];
  if (described.is(Part::embedding)) return TimedLayer::embedding;
  if (described.is(Part::head))
    return described.sizes.head > 0 ? TimedLayer::critic_head : TimedLayer::head;
  const auto alike = [&](int other) { return towers.blocks[other].is(described.kind->part); };
  if (std::ranges::any_of(towers.kinds[towers.decoder().layers.back()].blocks, alike))
    return TimedLayer::block;
  return std::nullopt;
}

PassSlowdowns measured_slowdowns(const Problem& problem, const Layout& layout, int block) {
  PassSlowdowns slowdowns = problem.layers ? problem.layers->slowdowns[block] : PassSlowdowns{};
  const std::optional<TimedLayer> layer =
      problem.table ? timed_layer(problem.towers, block) : std::nullopt;
  if (!layer) return slowdowns;
  const GridPoint at = grid_point(problem.training, layout);
  const auto take = [&at](Slowdown& slowdown, const TimedOperation& timed) {
    if (timed.kernels.empty()) return;
    const double kernels = timed.kernels.slowdown(at);
    slowdown = {kernels, kernels, kernels, timed.host.slowdown(at)};
  };
  take(slowdowns.forward, problem.table->of(*layer, TimedOp::forward));
  take(slowdowns.backward, problem.table->of(*layer, TimedOp::backward));
  return slowdowns;
}

}  // namespace autotune
