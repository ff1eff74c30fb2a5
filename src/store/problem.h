#pragma once

#include "rl/problem.h"

namespace autotune {

// The job, completed, with the constants for its device. Each refuses the other kind of job.
RlProblem rl_problem_of(const Job& job);
ServingProblem serving_problem_of(const Job& job);
Problem problem_of(const Job& job);
Problem problem_of(const Cluster& cluster);  // with no model: it prices only collectives

// Those of data/fitted/.
Calibration built_in_calibration(const Device& device);

const ServingConstants& built_in_serving_constants();

}  // namespace autotune
