#pragma once

#include "search/tuning/factor_fit.h"
#include "search/tuning/forecast.h"

namespace autotune {

std::span<const FactorPrior> time_priors();

std::vector<double> time_sensitivities(Forecaster& run, const Factors& factors);

// Both take runs that were timed.
Factors fit_time_factors(std::span<Forecaster* const> runs, const Factors& start);

// Adds the factors on step_s_range, by how much doubt the runs leave.
Factors narrow_ranges(std::span<Forecaster* const> runs, Factors fitted);

}  // namespace autotune
