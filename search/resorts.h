#pragma once

// What a search turns to when memory is short: DeepSpeed's smaller buffers, and offload.

#include <vector>

#include "autotune/search.h"
#include "search/finder.h"

namespace autotune {

inline bool leads_with_offload(const SearchResult& result) {
  return !result.plans.empty() && result.plans.front().layout.offload != Offload::none;
}

// Whether the plan is short of memory, and loses enough time by that for offload to be worth a try.
bool may_gain_from_offload(const Estimate& plan);

// Puts those of `plans` first that are safe, and much faster than the result's own safe winner.
void add_faster_offloads(SearchResult& result, std::vector<Estimate> plans, int top);

// For a result that `finder` has given.
void add_resorts(SearchResult& result, const Finder& finder, const Problem& problem,
                 const LayoutChoices& choices, const SearchOptions& options, const Aim& aim);

}  // namespace autotune
