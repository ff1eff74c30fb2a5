#pragma once

#include "search/tuning/forecast.h"

namespace autotune {

// From the runs' peaks, and from which of them ran out of memory. None may have crashed.
Factors fit_memory_factors(std::span<Forecaster* const> runs, const Factors& start);

}  // namespace autotune
