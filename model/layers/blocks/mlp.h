#pragma once

#include "model/layers/shard.h"

namespace autotune {

// The parts of a dense MLP that an MoE block has too.
Operator& add_feed_forward(Shard& shard, double width);  // returns its last linear layer
void add_mlp_end(Shard& shard);

}  // namespace autotune
