#pragma once

// Every kernel's twin, on Eigen: one thread, and fp32 whatever the task's precision.

#include <vector>

#include "profiler/measure/task.h"

namespace autotune::cpu {

// In the order of tensors_of().
using Values = std::vector<std::vector<float>>;

void compute(const GemmTask& task, Values& values);
void compute(const AttentionTask& task, Values& values);
void compute(const StreamTask& task, Values& values);

// Does nothing for a task that is none of the three.
void compute(const Task& task, Values& values);

std::string eigen_version();

}  // namespace autotune::cpu
