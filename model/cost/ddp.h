#pragma once

// PyTorch's DistributedDataParallel.

#include "model/cost/layer_cost.h"

namespace autotune {

bool runs_ddp(const Problem& problem, const Layout& layout);

// How many a stage's gradients fill. Each takes whole tensors, in the order of the backward pass.
int ddp_buckets(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                LayerCounts layers);

}  // namespace autotune
