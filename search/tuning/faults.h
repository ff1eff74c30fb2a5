#pragma once

// Runs whose step time no healthy cluster would show. All take a run that was timed.

#include "search/tuning/forecast.h"

namespace autotune {

bool is_far_slower(Forecaster& run, const Factors& factors);
bool is_far_faster(Forecaster& run, const Factors& factors);

// A sentence for each fault that could alone make the run as slow as it was, the mildest first.
std::vector<std::string> causes_of_slowness(Forecaster& run, const Factors& factors);

}  // namespace autotune
