#pragma once

#include "autotune/estimate.h"
#include "autotune/estimator.h"
#include "model/layers/problem.h"
#include "model/pipeline/split.h"
#include "model/step/priced_layout.h"

namespace autotune {

// The layout must be legal. Its own fields for the split are not read, but filled in from `split`.
Estimate estimate_layout(const Problem& problem, const Layout& layout, const Split& split);

// The same without its notes, the host's memory and the imbalance that it survives.
Estimate bare_estimate(PricedLayout& priced);

// Writes the split into the layout's fields.
void record_split(Layout& layout, const Split& split, const Model& model);

double step_flops(const Problem& problem);  // that count towards MFU

// What that estimate has of them, from a step that is set up. No vision tower may run apart.
Figures figures_of(const Problem& problem, Step& step, double flops);
Figures figures_of(const Estimate& plan);

}  // namespace autotune
