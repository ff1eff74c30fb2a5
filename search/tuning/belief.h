#pragma once

#include "search/tuning/forecast.h"

namespace autotune {

// The logarithm of a step's time, as a normal.
struct TimeBelief {
  double mean = 0;
  double deviation = 0;
};

// What a trial of each candidate would measure. The factors are fitted to the trials, which were
// timed and are of the same job. Beyond the factors, layouts share the errors of what they have in
// common, such as their tp. `surprise` is the typical error of the model on the trials before it
// was calibrated, as a logarithm.
std::vector<TimeBelief> believe_times(std::span<Forecaster* const> candidates,
                                      std::span<Forecaster* const> trials, const Factors& factors,
                                      double surprise);

}  // namespace autotune
