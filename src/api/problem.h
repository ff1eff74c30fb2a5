#pragma once

#include "model/problem.h"

namespace autotune {

// The job, completed, with the constants for its device.
Problem problem_of(const Job& job);

// Those of data/fitted/.
Calibration built_in_calibration(const Device& device);

}  // namespace autotune
