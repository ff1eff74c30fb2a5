#pragma once

#include <span>

#include "model/schedule_order.h"
#include "model/unit_cost.h"

namespace autotune {

// The most that the micro-batches in flight occupy on a stage at any moment of a step. `chunks`
// holds all pp * vpp, in the model's order; they need not be equal.
Usage peak_in_flight(const Pipeline& pipeline, int stage, std::span<const PassCost> chunks);

// At some moment the stage holds at least this many micro-batches in every one of its chunks.
int whole_micro_batches_held(const Pipeline& pipeline, int stage);

}  // namespace autotune
