#include "search/search.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/error.h"
#include "search/advice.h"
#include "search/finder.h"
#include "search/resolve.h"
#include "search/resorts.h"

namespace autotune {
namespace {

constexpr double kTightGain = 0.01;  // for which a tight plan is offered
constexpr int kMostPlans = 100000;
constexpr int kMostThreads = 1024;

// The search does not see a vision tower's own ranks, which may overflow or set the pace.
void rank_with_tower(std::vector<Estimate>& plans, int top) {
  std::erase_if(plans,
                [](const Estimate& plan) { return plan.required_bytes > plan.capacity_bytes; });
  std::ranges::stable_sort(plans, {}, standing_of);
  if (std::ssize(plans) > top) plans.resize(top);
}

SearchResult rank_found(Finder& finder, Aim aim) {
  constexpr int kBesideTower = 32;
  const int top = aim.top;
  const bool apart = finder.plainest().problem().training.vision_gpus > 0;
  if (apart) aim = {std::max(top, kBesideTower), aim.count};
  const Found found = finder.find_plans(aim);
  SearchResult result{.candidates = found.layouts};
  for (const FoundPlan& plan : found.plans) result.plans.push_back(plan.estimate());
  if (apart) rank_with_tower(result.plans, top);
  return result;
}

void add_closest(SearchResult& result, const Finder& finder) {
  if (result.plans.empty() && result.candidates > 0) result.closest = finder.find_closest();
}

[[noreturn]] void refuse_all(const Problem& problem, const LayoutChoices& choices,
                             const std::vector<Suggestion>& suggestions) {
  std::string key;
  std::string message = "no layout is legal";
  try {
    first_layout(problem, choices);
  } catch (const Error& error) {
    key = error.key();
    message += fmt::format("; in the simplest, {}", error.what());
  }
  for (const Suggestion& suggestion : suggestions) {
    message += fmt::format(". {} = {} has a plan that fits", suggestion.key, suggestion.value);
  }
  throw Error(key, message, ErrorKind::illegal_layout);
}

}  // namespace

bool leads_safely(const SearchResult& result) {
  return !result.plans.empty() && !result.plans.front().tight;
}

void check_options(const SearchOptions& options) {
  if (options.top < 1 || options.top > kMostPlans) {
    throw Error("", fmt::format("top = {} must be from 1 to {}", options.top, kMostPlans));
  }
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw Error("", fmt::format("threads = {} must be from 0 (every core) to {}", options.threads,
                                kMostThreads));
  }
}

SearchResult rank_layouts(const Problem& problem, const LayoutChoices& choices,
                          const SearchOptions& options, bool whole_answer) {
  check_options(options);
  Finder finder(problem, choices, choices, options);
  SearchResult result =
      rank_found(finder, {options.top, whole_answer ? Aim::Count::all : Aim::Count::nothing});
  add_closest(result, finder);
  return result;
}

std::optional<Estimate> best_safe_plan(const Problem& problem, const LayoutChoices& choices,
                                       const SearchOptions& options) {
  Finder finder(problem, choices, choices, options);
  SearchResult result = rank_found(finder, {.advises = true});
  return leads_safely(result) ? std::optional(std::move(result.plans.front())) : std::nullopt;
}

bool has_safe_layout(const Problem& problem, const LayoutChoices& choices,
                     const SearchOptions& options) {
  Finder finder(problem, choices, choices, options);
  return leads_safely(rank_found(finder, {.any_safe = true, .advises = true}));
}

SearchResult plans_alone(const Problem& problem, const LayoutChoices& choices,
                         const SearchOptions& options, const Layout* hint) {
  check_options(options);
  Finder finder(problem, choices, choices, options);
  const Aim aim{.top = options.top, .count = Aim::Count::to_one, .hint = hint};
  SearchResult result = rank_found(finder, aim);
  if (result.candidates == 0) refuse_all(problem, choices, {});
  add_resorts(result, finder, problem, choices, options, aim);
  return {.plans = std::move(result.plans)};
}

SearchResult search_layouts(const Problem& problem, const LayoutChoices& choices,
                            const SearchOptions& options) {
  check_options(options);
  Finder finder(problem, choices, choices, options);
  const Aim aim{options.top, Aim::Count::all};
  SearchResult result = rank_found(finder, aim);
  const bool none_fits = result.plans.empty();
  add_resorts(result, finder, problem, choices, options, aim);
  // The advice asks whether there is a closest layout, also where a resort has found plans.
  if (none_fits && result.candidates > 0 && (options.advise || result.plans.empty()))
    result.closest = finder.find_closest();
  if (options.advise && leads_safely(result))
    result.faster = finder.find_tight((1 - kTightGain) * result.plans.front().step_s);
  if (options.advise) result.suggestions = suggest(problem, choices, options, result);
  if (!result.plans.empty()) result.closest.reset();
  if (result.candidates == 0) refuse_all(problem, choices, result.suggestions);
  return result;
}

}  // namespace autotune
