#pragma once

// A vision tower on ranks of its own, as under Megatron-Bridge's and MindSpeed's dist_train.

#include "autotune/estimate.h"
#include "model/layers/problem.h"

namespace autotune {

// Adds those ranks to the decoder's memory and time.
void add_vision_ranks(Estimate& result, const Problem& problem);

}  // namespace autotune
