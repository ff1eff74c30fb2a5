#pragma once

#include <span>
#include <vector>

#include "model/layers/tower.h"

namespace autotune {

// Fills empty towers from model.traced.
void lower_traced(const Model& model, Towers& towers);

// The part of the trace that a block's own sizes hold.
inline const TracedBlock& traced_block(const Model& sizes) { return sizes.traced.kinds.front(); }

// The matrices of each of its linear operators, in order. Those that read one input are joined, as
// queries, keys and values are in every other block.
std::vector<std::span<const TracedMatrix>> traced_linears(const TracedBlock& block);

}  // namespace autotune
