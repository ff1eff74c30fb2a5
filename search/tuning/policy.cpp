#include "search/tuning/policy.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "model/hardware/factors.h"
#include "search/search.h"
#include "search/tuning/belief.h"
#include "search/tuning/gaussian.h"

namespace autotune {
namespace {

constexpr double kLeastChance = 0.02;  // low, since real errors have heavier tails than a normal
constexpr int kPlansToWeigh = 30;      // of each search, beyond those that were tried

// The trials so far, under the calibration that they give.
struct History {
  std::deque<Forecaster> all;
  std::vector<Forecaster*> learned;
  double squared_errors = 0;                                 // of those, before the calibration
  double ceiling = std::numeric_limits<double>::infinity();  // the least that did not fit, in bytes

  History(const Problem& problem, std::span<const TriedLayout> trials,
          const Calibrated& calibrated) {
    for (std::size_t i = 0; i < trials.size(); ++i) {
      const auto& [layout, observed] = trials[i];
      Forecaster& trial = all.emplace_back(problem, layout, observed);
      if (const RunReview& review = calibrated.reviews[i]; observed.timed() && !review.set_aside) {
        learned.push_back(&trial);
        squared_errors += std::pow(std::log(observed.step_s / review.before.step_s), 2);
      }
      if (observed.outcome == RunOutcome::out_of_memory)
        ceiling = std::min(ceiling, trial.neediest_stage(calibrated.factors).likely);
    }
  }

  [[nodiscard]] double surprise() const {
    return learned.empty() ? 0 : std::sqrt(squared_errors / static_cast<double>(learned.size()));
  }

  [[nodiscard]] bool has(const Layout& layout) const {
    return std::ranges::find(all, layout, &Forecaster::layout) != all.end();
  }
};

// A plan must fit with a standard deviation to spare. A trial is cheap, and may lack one instead.
bool may_fit(const StageMemory& memory, const Cluster& cluster) {
  return memory.likely - memory.error <=
         static_cast<double>(cluster.gpu.memory - cluster.memory_margin);
}

// For the search, a problem in which layouts fit up to the ceiling, or else up to half of that
// lack.
Problem emboldened(Problem problem, double ceiling, double relative_error) {
  MemoryScales& scales = problem.calibration.memory;
  const double share = 1 - relative_error / 2;
  scales.needed *= share;
  scales.error *= kLeastFactor;
  Cluster& cluster = problem.cluster;
  const double excess = static_cast<double>(cluster.gpu.memory) - share * ceiling;
  if (excess > static_cast<double>(cluster.memory_margin)) cluster.memory_margin = to_bytes(excess);
  return problem;
}

std::vector<Layout> searched_layouts(const Problem& problem, const LayoutChoices& choices,
                                     const History& history, const SearchOptions& given) {
  const SearchOptions options{.top = kPlansToWeigh + static_cast<int>(history.all.size()),
                              .threads = given.threads,
                              .advise = false,
                              .stop = given.stop};
  std::vector<Layout> layouts;
  const SearchResult safe = rank_layouts(problem, choices, options, true);
  for (const Estimate& plan : safe.plans) layouts.push_back(plan.layout);

  if (layouts.empty() && !safe.closest) return {};
  const Layout sample = layouts.empty() ? safe.closest->layout : layouts.front();
  const StageMemory memory =
      Forecaster(problem, sample).neediest_stage(problem.calibration.factors);
  const Problem bold = emboldened(problem, history.ceiling, memory.error / memory.likely);
  for (const Estimate& plan : rank_layouts(bold, choices, options, false).plans) {
    if (std::ranges::find(layouts, plan.layout) == layouts.end()) layouts.push_back(plan.layout);
  }
  return layouts;
}

struct Prospect {
  double chance = 0;
  double worth = 0;
};

// With nothing to beat, a trial is worth its expected throughput; then, its expected gain.
Prospect prospect_of(const TimeBelief& time, double oom_risk, std::optional<Seconds> best_s) {
  const double runs = 1 - oom_risk;
  if (!best_s) return {runs, runs / std::exp(time.mean)};
  const double z = (std::log(*best_s * (1 - kWorthwhileGain)) - time.mean) / time.deviation;
  const double density = std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi);
  return {runs * normal_below(z), runs * time.deviation * (z * normal_below(z) + density)};
}

std::optional<Contender> most_promising(const Problem& problem, std::span<const Layout> layouts,
                                        const History& history, std::optional<Seconds> best_s) {
  const Factors& factors = problem.calibration.factors;
  std::deque<Forecaster> all;
  std::vector<Forecaster*> open;
  for (const Layout& layout : layouts) {
    Forecaster& candidate = all.emplace_back(problem, layout);
    const StageMemory memory = candidate.neediest_stage(factors);
    if (!history.has(candidate.layout()) && memory.likely < history.ceiling &&
        may_fit(memory, problem.cluster) && candidate.fits_host())
      open.push_back(&candidate);
  }
  const std::vector<TimeBelief> times =
      believe_times(open, history.learned, factors, history.surprise());
  const Layout* chosen = nullptr;
  Prospect best;
  for (std::size_t i = 0; i < open.size(); ++i) {
    const Prospect each = prospect_of(times[i], open[i]->forecast(factors).oom_risk, best_s);
    if (each.chance < kLeastChance || each.worth <= best.worth) continue;
    best = each;
    chosen = &open[i]->layout();
  }
  if (chosen == nullptr) return std::nullopt;
  return Contender{estimate_whole(problem, *chosen), best.chance};
}

}  // namespace

TuneStep next_trial(const Problem& problem, const TrialSpace& space,
                    std::span<const TriedLayout> trials, const SearchOptions& options) {
  TuneStep step{.calibrated = {problem.calibration.factors}};
  std::vector<MeasuredRun> runs;
  std::optional<Seconds> best_s;
  for (const auto& [layout, observed] : trials) {
    if (observed.timed() && (!best_s || observed.step_s < *best_s)) {
      step.best = runs.size();
      best_s = observed.step_s;
    }
    runs.push_back({problem, layout, observed});
  }
  if (!runs.empty()) step.calibrated = calibrate_runs(runs);

  Problem calibrated = problem;
  set_factors(calibrated, step.calibrated.factors);
  const History history(calibrated, trials, step.calibrated);
  const auto* choices = std::get_if<LayoutChoices>(&space);
  const std::vector<Layout> layouts = choices != nullptr
                                          ? searched_layouts(calibrated, *choices, history, options)
                                          : std::get<std::vector<Layout>>(space);
  step.next = most_promising(calibrated, layouts, history, best_s);
  return step;
}

std::vector<Contender> likely_trials(const Problem& problem, const TrialSpace& space,
                                     std::span<const TriedLayout> trials, int count,
                                     const SearchOptions& options) {
  std::vector<TriedLayout> imagined(trials.begin(), trials.end());
  std::vector<Contender> likely;
  while (std::ssize(likely) < count) {
    const std::optional<Contender> next = next_trial(problem, space, imagined, options).next;
    if (!next) break;
    imagined.push_back({next->estimate.layout, {.step_s = next->estimate.step_s}});
    likely.push_back(*next);
  }
  return likely;
}

}  // namespace autotune
