#pragma once

// How an engine divides the memory that is free among its pools, and what those then hold.

#include <vector>

#include "serving/replica.h"

namespace autotune {

struct Pools {
  std::vector<double> bytes;  // that each stage's cache takes
  std::size_t fullest = 0;    // the stage that sets `pages`
  double pages = 0;           // with every layer in full, but for those of a window pool
  double window_share = 0;    // of that, in the window pool; 0: there is none
};

// `free` has the bytes of each stage, which are below zero if the rest does not fit.
Pools pools_of(const Replica& replica, const std::vector<double>& free);

// Of `tokens` each, while steps that add `step_tokens` to one of them are under way.
double requests_that_fit(const Replica& replica, const Pools& pools, double tokens,
                         double step_tokens);

}  // namespace autotune
