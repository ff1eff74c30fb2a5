#pragma once

// Whose code makes the reduction and the gather that end a step: in what calls, and what they
// can run beside.

#include "model/stage_memory.h"

namespace autotune {

struct Reducer {
  double bucket = 0;             // parameters in one call
  bool hides_reduction = false;  // behind the last backward pass
  bool hides_gather = false;     // behind the next forward pass
};

Reducer reducer_of(const Problem& problem, const Layout& layout, const StageState& state);

}  // namespace autotune
