#pragma once

#include "autotune/search.h"
#include "serving/problem.h"

namespace autotune {

// The layout must be legal.
Estimate estimate_serving(const ServingProblem& open, const Layout& layout);

// By output tokens a second, among the layouts that fit and meet the targets.
SearchResult search_layouts(const ServingProblem& problem, const LayoutChoices& choices,
                            const SearchOptions& options);

// The larger of its latencies over their targets: above 1, it misses one.
double target_ratio(const Serving& serving, const LoadPoint& point);

}  // namespace autotune
