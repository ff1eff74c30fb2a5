#pragma once

#include <optional>

#include "model/layers/problem.h"

namespace autotune {

enum class RunOutcome { ran, out_of_memory, crashed };  // a crash, or a hang, teaches nothing

// What became of one run. A figure that was not measured is 0.
struct Observed {
  RunOutcome outcome = RunOutcome::ran;
  Seconds step_s = 0;  // in the steady state
  Bytes peak_allocated_bytes = 0;
  Bytes peak_reserved_bytes = 0;
  std::optional<int> stage = std::nullopt;  // whose peaks those are; none: the fullest one's

  [[nodiscard]] bool timed() const { return outcome == RunOutcome::ran && step_s > 0; }
};

// Layouts are legal and whole, as in Estimate::layout or from resolve_layout.
struct MeasuredRun {
  Problem problem;
  Layout layout;
  Observed observed;
};

struct TriedLayout {
  Layout layout;
  Observed observed;
};

}  // namespace autotune
