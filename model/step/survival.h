#pragma once

#include "model/layers/problem.h"
#include "model/pipeline/split.h"

namespace autotune {

// The largest expert_imbalance at which the layout fits the GPU, rounded down to a hundredth. It is
// worst_imbalance if no routing overflows it, and 0 if even routing does.
double survived_imbalance(Problem problem, const Layout& layout, const Split& split);

}  // namespace autotune
