#include "search/tuning/calibrate.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "autotune/error.h"
#include "search/tuning/faults.h"
#include "search/tuning/memory_factors.h"
#include "search/tuning/time_factors.h"

namespace autotune {
namespace {

using Forecasters = std::vector<Forecaster*>;

void check_run(const MeasuredRun& run, const Device& gpu) {
  if (const std::string& other = run.problem.cluster.gpu.name; other != gpu.name) {
    throw Error("cluster.gpu",
                fmt::format("the runs are on {} and on {}; calibrate each cluster on its own runs",
                            gpu.name, other));
  }
  if (!std::isfinite(run.observed.step_s) || run.observed.step_s < 0) {
    throw Error("", fmt::format("a run has a step time of {} s; give a positive one, or none",
                                run.observed.step_s));
  }
}

template <class Wanted>
Forecasters those(Forecasters runs, Wanted wanted) {
  std::erase_if(runs, [&wanted](Forecaster* run) { return !wanted(*run); });
  return runs;
}

std::set<const Forecaster*> set_of(const Forecasters& runs) { return {runs.begin(), runs.end()}; }

struct TimeFit {
  Factors healthy;  // from the runs that are near their predictions
  Forecasters faults;
  Forecasters learned;
  Factors factors;
};

// A lone run that is far off says more about that run than about the cluster. Several that are off
// the same way join the fit, whose heavy tails follow them as far as one cause explains them.
TimeFit fit_times(const Forecasters& timed, const Factors& start) {
  const Forecasters near = those(timed, [&start](Forecaster& run) {
    return !is_far_slower(run, start) && !is_far_faster(run, start);
  });
  TimeFit fit{.healthy = fit_time_factors(near, start)};
  const auto still = [&](auto is_far) {
    return those(timed,
                 [&](Forecaster& run) { return is_far(run, start) && is_far(run, fit.healthy); });
  };
  fit.faults = still(is_far_slower);
  const Forecasters fast = still(is_far_faster);
  fit.learned = those(timed, [&](Forecaster& run) {
    const Forecasters alone{&run};
    return fit.faults != alone && fast != alone;
  });
  fit.factors = narrow_ranges(
      fit.learned, fit.learned == near ? fit.healthy : fit_time_factors(fit.learned, start));
  return fit;
}

// A fit goes through the runs again and again, and cannot know how often.
class PassCounter {
 public:
  PassCounter(const Progress& progress, std::size_t runs) : progress_(progress), runs_(runs) {}

  void reach(std::size_t run) {
    constexpr std::size_t kToldEvery = 64;
    const std::size_t before = std::exchange(run_, run);
    if (run < before) ++pass_;
    if (run != before && run % kToldEvery == 0)
      progress_(fmt::format("runs in pass {} of the fit", pass_), run, runs_);
  }

 private:
  const Progress& progress_;
  std::size_t runs_;
  std::size_t run_ = 0;
  int pass_ = 1;
};

}  // namespace

Calibrated calibrate_runs(std::span<const MeasuredRun> runs, const Progress& progress) {
  if (runs.empty()) return {};
  const Problem& first = runs.front().problem;
  const Factors& start = first.calibration.factors;
  std::deque<Forecaster> forecasters;
  Forecasters ended;
  PassCounter passes(progress, runs.size());
  for (const MeasuredRun& run : runs) {
    check_run(run, first.cluster.gpu);
    forecasters.emplace_back(run.problem, run.layout, run.observed);
    if (progress)
      forecasters.back().watch([&passes, index = forecasters.size() - 1] { passes.reach(index); });
    if (run.observed.outcome != RunOutcome::crashed) ended.push_back(&forecasters.back());
  }
  const Forecasters timed = those(ended, [](Forecaster& run) { return run.observed().timed(); });

  // Memory comes first, since a full cache costs time.
  const TimeFit fit = fit_times(timed, fit_memory_factors(ended, start));

  Calibrated result{.factors = fit.factors, .runs = static_cast<int>(ended.size())};
  const auto faults = set_of(fit.faults);
  const auto learned = set_of(fit.learned);
  for (Forecaster& run : forecasters) {
    const bool fault = faults.contains(&run);
    result.reviews.push_back(
        {.before = run.forecast(start),
         .after = run.forecast(fit.factors),
         .likely_fault = fault,
         .set_aside = run.observed().timed() && !learned.contains(&run),
         .causes = fault ? causes_of_slowness(run, fit.healthy) : std::vector<std::string>{}});
    if (result.reviews.back().set_aside) --result.runs;
  }
  return result;
}

}  // namespace autotune
