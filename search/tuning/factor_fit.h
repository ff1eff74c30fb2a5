#pragma once

// The likeliest factors, given some measured figures. All widths and errors are in logarithms.

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "model/core/calibration.h"
#include "search/tuning/gaussian.h"

namespace autotune {

struct FactorPrior {
  std::string_view name;
  double width = 0;  // how much clusters and frameworks differ in it, as a standard deviation
};

using Predictor = std::function<double(const Factors&)>;

struct MeasuredFigure {
  Predictor predict;
  double value = 0;
  double noise = 0;  // what no factor explains, as a standard deviation
};

// By how much the figure's logarithm grows with that of each factor.
std::vector<double> sensitivities(const Predictor& predict, std::span<const FactorPrior> priors,
                                  const Factors& factors);

Gaussian prior_of(std::span<const FactorPrior> priors);

// Errors follow Student's t. This is the variance of the normal that pulls as hard at `error`.
double heavy_tailed_variance(double width, double error);

// Moves the factors that have priors from `start`, and keeps the others. The first must be the one
// that scales the figures most alike.
Factors fit_factors(std::span<const FactorPrior> priors, std::span<const MeasuredFigure> figures,
                    const Factors& start);

}  // namespace autotune
