#pragma once

// Runs each kind of kernel once, and its CPU twin on the same inputs.

#include "profiler/measure/backend.h"

namespace autotune {

struct Agreement {
  Task task;
  double error = 0;  // the norm of the difference over the twin's, in the worst output
  double tolerance = 0;
  std::string skipped;  // why, if it could not run

  // A NaN differs. A kernel that every supported GPU has may not be skipped.
  [[nodiscard]] bool fails() const;
};

std::vector<Agreement> self_check(Backend& backend);

}  // namespace autotune
