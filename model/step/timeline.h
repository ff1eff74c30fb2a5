#pragma once

// When each stage runs each pass of a step.

#include <string_view>
#include <vector>

#include "model/pipeline/pass_graph.h"
#include "model/step/step.h"

namespace autotune {

struct Phase {
  std::string_view name;
  Seconds start_s = 0;
  Seconds end_s = 0;
};

struct Timeline {
  std::vector<std::vector<TimedPass>> stages;
  std::vector<Phase> ending;  // of all stages, after the last pass; the last ends with the step
};

inline constexpr double kMostTimedPasses = 2e6;

double count_passes(const Pipeline& pipeline);

// Waiting for slow ranks and for the allocator belongs to no one pass, and stretches them all.
// Throws past kMostTimedPasses.
Timeline timeline_of(Step& step);

}  // namespace autotune
