#pragma once

#include "serving/problem.h"

namespace autotune {

// The problem with the settings that the engine runs under a legal layout: its prefill limit, block
// size, memory fraction and batch.
ServingProblem settled_for(ServingProblem problem, const Layout& layout);

}  // namespace autotune
