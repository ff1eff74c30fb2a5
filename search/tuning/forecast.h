#pragma once

#include <functional>

#include "autotune/estimate.h"
#include "model/step/priced_layout.h"
#include "search/resolve.h"
#include "search/tuning/calibrate.h"

namespace autotune {

// Throws if the layout is illegal.
Estimate estimate_whole(const Problem& problem, const Layout& layout);

// One layout of one job, priced again and again under other factors.
class Forecaster {
 public:
  // Throws if the layout is illegal, or has no such stage as was observed.
  Forecaster(const Problem& problem, const Layout& layout, const Observed& observed = {});

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const Layout& layout() const { return resolved_.layout; }  // with its split
  [[nodiscard]] const Observed& observed() const { return observed_; }

  // Called before each repricing.
  void watch(std::function<void()> watcher) { watcher_ = std::move(watcher); }

  Seconds step_s(const Factors& factors);
  std::array<Seconds, 2> step_s_range(const Factors& factors);
  StageMemory neediest_stage(const Factors& factors);
  bool fits_host();
  RunForecast forecast(const Factors& factors);

 private:
  Step& step_under(const Factors& factors);

  Problem problem_;
  Calibration given_;
  Resolved resolved_;
  Observed observed_;
  PricedLayout priced_;
  std::function<void()> watcher_;
};

}  // namespace autotune
