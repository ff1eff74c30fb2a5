#pragma once

// What training.frozen changes in a described block.

#include "model/layers/shard.h"

namespace autotune {

// Its weights get no gradient, so what only that would read is not kept. Gradients still pass it.
void freeze(const Shard& shard, Operators& operators);

// For a frozen block that nothing trained comes before.
void drop_backward(Operators& operators, double beside);

// It holds its parameters, and never runs.
void leave_idle(Operators& operators);

}  // namespace autotune
