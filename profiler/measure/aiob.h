#pragma once

// AICB's compute-time files: named sections of one layer's forward pass, in microseconds.

#include <span>
#include <string>
#include <vector>

#include "model/layers/problem.h"
#include "profiler/measure/measurement.h"

namespace autotune {

struct AiobSection {
  std::string name;
  std::vector<Task> tasks;
  double scale = 1;   // of the tasks' time
  bool exact = true;  // AIOB itself times just these kernels under this name
};

// Of the model's last layer, on a rank that holds so many parameters.
std::vector<AiobSection> aiob_sections(Problem problem, const Layout& layout, double parameters);

// Throws if a section's task was not timed.
std::string aiob_text(std::span<const AiobSection> sections,
                      std::span<const Measurement> measurements);

}  // namespace autotune
