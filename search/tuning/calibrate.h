#pragma once

// From runs on one cluster, of one job or of several, to the factors of model/hardware/factors.h.

#include <span>
#include <string>
#include <vector>

#include "autotune/search.h"
#include "search/tuning/observed.h"

namespace autotune {

// The peaks are those of the stage that was measured.
struct RunForecast {
  Seconds step_s = 0;
  Bytes peak_allocated_bytes = 0;
  Bytes peak_reserved_bytes = 0;
  double oom_risk = 0;
};

struct RunReview {
  RunForecast before;
  RunForecast after;
  bool likely_fault = false;        // far slower than the defaults, and the other runs, predict
  bool set_aside = false;           // its time is not learned from: no other run is as far off
  std::vector<std::string> causes;  // sentences on what could explain a fault, likeliest first
};

struct Calibrated {
  Factors factors;                 // for set_factors, or Profile::factors
  int runs = 0;                    // that were learned from
  std::vector<RunReview> reviews;  // one for each run, in their order
};

// Starts from the factors that the first run's problem has, and returns those that replace them.
// Throws if the runs are on different GPUs, or a layout is illegal.
Calibrated calibrate_runs(std::span<const MeasuredRun> runs, const Progress& progress = {});

}  // namespace autotune
