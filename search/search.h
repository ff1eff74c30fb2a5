#pragma once

#include <utility>

#include "autotune/search.h"
#include "model/layers/problem.h"

namespace autotune {

// The order of plans: safe ones first, and then by the time that a step is expected to take.
inline constexpr auto standing_of = [](const auto& plan) {
  return std::pair(plan.tight, plan.step_s / (1 - plan.oom_risk));
};

// Whether there is a first plan, and it is not tight.
bool leads_safely(const SearchResult& result);

void check_options(const SearchOptions& options);

// The plans. The whole answer also counts the legal layouts, and has the closest if none fits.
SearchResult rank_layouts(const Problem& problem, const LayoutChoices& choices,
                          const SearchOptions& options, bool whole_answer);

// For advice, which has no use for a tight plan.
std::optional<Estimate> best_safe_plan(const Problem& problem, const LayoutChoices& choices,
                                       const SearchOptions& options);

// Whether there is one. It stops at the first.
bool has_safe_layout(const Problem& problem, const LayoutChoices& choices,
                     const SearchOptions& options);

// The plans of `search_layouts`, and nothing else. The best of a like job may speed it up.
SearchResult plans_alone(const Problem& problem, const LayoutChoices& choices,
                         const SearchOptions& options, const Layout* hint);

// With the suggestions too. Throws if no layout is legal.
SearchResult search_layouts(const Problem& problem, const LayoutChoices& choices,
                            const SearchOptions& options);

}  // namespace autotune
