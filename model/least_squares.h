#pragma once

#include <functional>
#include <span>
#include <vector>

#include "model/calibration.h"

namespace autotune {

struct Residual {
  double error = 0;  // the logarithm of predicted over measured
  double weight = 1;
};

// Appends one residual for each measurement, with the constants as they now stand.
using Residuals = std::function<void(std::vector<Residual>&)>;

// Moves the constants, within their ranges, to where the weighted mean error is least. Errors above
// a few percent count by their size, not their square, so that outliers do not steer the fit.
// `stiffness` holds near its start any constant about which the measurements say little.
void fit_least_squares(std::span<const Constant> constants, const Residuals& residuals,
                       double stiffness = 1e-4);

}  // namespace autotune
