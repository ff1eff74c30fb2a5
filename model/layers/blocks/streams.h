#pragma once

// Hyper-connections: the residual is several streams. A block reads a weighted sum of them, and its
// output is spread over a mix of them. With one stream these are the usual input and residual.

#include "model/layers/shard.h"

namespace autotune {

void add_block_input(Shard& shard);
void add_block_residual(Shard& shard, const char* label);
void add_head_input(Shard& shard);  // which only sums them

}  // namespace autotune
