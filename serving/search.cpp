#include <algorithm>
#include <tuple>

#include "model/core/judge.h"
#include "serving/estimate.h"
#include "serving/rules.h"

namespace autotune {
namespace {

constexpr int kMostDoublings = 6;

bool serves(const Estimate& plan) { return plan.fits && plan.serving.value().meets_targets; }

// One that fits is nearer than one that does not.
auto distance(const Serving& serving, const Estimate& plan) {
  const ServingFigures& figures = plan.serving.value();
  return std::tuple(-figures.longest_request, plan.fits ? target_ratio(serving, figures) : 0,
                    figures.warmup_peak_bytes);
}

SearchResult rank_served(const ServingProblem& problem, const LayoutChoices& choices,
                         const SearchOptions& options) {
  SearchResult result;
  for (const Layout& layout : served_layouts(problem, choices)) {
    throw_if_stopped(options.stop);
    ++result.candidates;
    Estimate plan = estimate_serving(problem, layout);
    if (serves(plan)) {
      result.plans.push_back(std::move(plan));
    } else if (!result.closest ||
               distance(problem.serving, plan) < distance(problem.serving, *result.closest)) {
      result.closest = std::move(plan);
    }
  }
  std::ranges::stable_sort(result.plans, std::greater<>(), &Estimate::tokens_per_s);
  if (std::ssize(result.plans) > options.top) result.plans.resize(options.top);
  if (!result.plans.empty()) result.closest.reset();
  return result;
}

}  // namespace

SearchResult search_layouts(const ServingProblem& problem, const LayoutChoices& choices,
                            const SearchOptions& options) {
  if (options.top < 1) throw Error("", "top must be at least 1");
  SearchResult result = rank_served(problem, choices, options);
  if (!result.plans.empty() || !options.advise || !choices.dp.empty()) return result;
  ServingProblem larger = problem;
  for (int doubling = 0; doubling < kMostDoublings && result.suggestions.empty(); ++doubling) {
    larger.cluster.gpus *= 2;
    const SearchResult found = rank_served(larger, choices, options);
    if (!found.plans.empty())
      result.suggestions.push_back({"cluster.gpus", larger.cluster.gpus, found.plans.front()});
  }
  return result;
}

}  // namespace autotune
