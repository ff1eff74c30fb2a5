#pragma once

#include <functional>
#include <span>
#include <vector>

#include "model/core/calibration.h"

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

// The stiffness that makes that fit the likeliest one, for so many measurements with this `noise`
// and constants with this `doubt`. Both are standard deviations of logarithms.
double stiffness_for(double noise, double doubt, std::size_t measurements);

struct LinearRow {
  std::vector<double> terms;
  double value = 0;
  double weight = 1;
};

// The coefficients, none below zero, of a few terms. Of equal fits, the one on earlier terms.
std::vector<double> fit_non_negative(std::span<const LinearRow> rows);

}  // namespace autotune
