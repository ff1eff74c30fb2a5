#pragma once

#include <vector>

namespace autotune {

// 1F1B, interleaved if vpp > 1. Interleaving needs micro_batches to be a multiple of pp.
struct Pipeline {
  int pp = 1;
  int vpp = 1;
  int micro_batches = 1;

  auto operator<=>(const Pipeline&) const = default;
};

struct StagePass {
  bool backward = false;
  int chunk = 0;  // among the stage's own, from 0 to vpp - 1
  int micro_batch = 0;
};

// The forward passes that a stage runs before it begins to alternate.
int warmup_passes(const Pipeline& pipeline, int stage);

// Everything that a stage runs in a step, in Megatron's order.
std::vector<StagePass> stage_order(const Pipeline& pipeline, int stage);

}  // namespace autotune
