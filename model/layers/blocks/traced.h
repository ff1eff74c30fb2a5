#pragma once

#include "model/layers/tower.h"

namespace autotune {

// Fills empty towers from model.traced.
void lower_traced(const Model& model, Towers& towers);

// The part of the trace that a block's own sizes hold. Each of its matrices that runs is one
// linear operator, in the same order.
inline const TracedBlock& traced_block(const Model& sizes) { return sizes.traced.kinds.front(); }

}  // namespace autotune
