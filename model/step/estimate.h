#pragma once

#include "autotune/estimate.h"
#include "model/layers/problem.h"
#include "model/pipeline/split.h"

namespace autotune {

// The layout must be legal. Its own fields for the split are not read, but filled in from `split`.
Estimate estimate_layout(const Problem& problem, Layout layout, const Split& split);

// Writes the split into the layout's fields.
void record_split(Layout& layout, const Split& split, const Model& model);

}  // namespace autotune
