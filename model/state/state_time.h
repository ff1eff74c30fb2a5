#pragma once

// What the data-parallel ranks' gathers and reductions take, before any of it is hidden.

#include <span>

#include "model/hardware/transfer.h"
#include "model/layers/problem.h"

namespace autotune {

// `queued` calls are started ahead of their need, and the host does not wait for each.
Seconds state_time(std::span<const Transfer> transfers, const Problem& problem, bool queued);

// The part of that in which the links carry their bytes.
Seconds busy_time(std::span<const Transfer> transfers, const Problem& problem);

}  // namespace autotune
