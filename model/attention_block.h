#pragma once

#include "model/shard.h"

namespace autotune {

// `window` is 0 for a layer that sees the whole sequence.
void add_attention(Shard& shard, int window);

}  // namespace autotune
