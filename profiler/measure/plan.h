#pragma once

// Which kernels to time for a job.

#include <span>
#include <vector>

#include "model/layers/tower.h"
#include "profiler/measure/task.h"

namespace autotune {

// An operator's forward task, and then its backward ones; none if we have no kernel like it.
std::vector<Task> tasks_of(const Operator& op, const Model& model);

// Adam on so many parameters, or on as many as show its full rate.
StreamTask adam_task(double parameters, const Model& model);

// Each task once, the most telling first: the operators of the plans and of the three baseline
// layers; the other precisions; a spread of shapes that pins the curves' ends; and the host.
std::vector<Task> plan_tasks(const Problem& problem, std::span<const Layout> plans);

}  // namespace autotune
