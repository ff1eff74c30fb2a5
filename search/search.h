#pragma once

#include "autotune/search.h"
#include "model/layers/problem.h"

namespace autotune {

void check_options(const SearchOptions& options);

// The plans. The whole answer also counts the legal layouts, and has the closest if none fits.
SearchResult rank_layouts(const Problem& problem, const LayoutChoices& choices,
                          const SearchOptions& options, bool whole_answer);

// With the suggestions too. Throws if no layout is legal.
SearchResult search_layouts(const Problem& problem, const LayoutChoices& choices,
                            const SearchOptions& options);

}  // namespace autotune
