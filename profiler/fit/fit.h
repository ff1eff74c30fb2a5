#pragma once

// From measurements of any origin to a profile.

#include "profiler/fit/profile.h"
#include "profiler/measure/measurement.h"

namespace autotune {

// Kernels that another tool timed together, in a short run.
struct TimedSum {
  std::vector<std::pair<Call, double>> calls;  // and how often each is made
  Seconds time_s = 0;
};

struct Evidence {
  std::vector<HardwareRun> runs;
  std::vector<Measurement> collectives;  // from nccl-tests
  std::vector<TimedSum> sums;
  std::optional<NodeLinks> node;
  std::vector<Source> sources;
  std::optional<LayerSamples> layers;  // for fit_layers
  std::optional<LayerTable> table;
  std::optional<Warmup> warmup;
};

// Fits the curves for which there is evidence, starting from the device's built-in constants.
// `precision` picks the GEMMs: those of others are measured to be compared, not fitted.
Profile fit_profile(const Evidence& evidence, const Device& gpu, Precision precision,
                    const Calibration& built_in);

// The built-in constants, with those of the profile's curves in their place.
Calibration calibration_under(Profile profile, const Calibration& built_in);

// The profile's errors on those of `other`'s measurements whose tasks are not in `fitted`.
std::vector<CurveFit> judge_held_out(const Profile& profile, const Calibration& built_in,
                                     const Evidence& fitted, const Evidence& other);

}  // namespace autotune
