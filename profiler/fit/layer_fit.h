#pragma once

// From the probe's samples to coefficients.

#include "profiler/fit/layer_profile.h"

namespace autotune {

struct LayerFitting {
  LayerProfile profile;
  std::vector<std::string> warnings;  // outliers, noise and extrapolation
};

LayerFitting fit_layers(const LayerSamples& measured, const Calibration& calibration);

// Predicted over measured, less one: of a layer's kept bytes, and of the time of its two passes.
struct LayerError {
  Baseline baseline;
  double bytes = 0;
  double seconds = 0;
  double measured_bytes = 0;
  Seconds measured_s = 0;
};

// On the samples whose baselines the profile was not fitted to.
std::vector<LayerError> judge_layers(const LayerProfile& profile, const LayerSamples& other,
                                     const Calibration& calibration);

std::string describe(const Baseline& baseline);

}  // namespace autotune
