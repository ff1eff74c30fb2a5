#pragma once

#include "autotune/search.h"
#include "model/problem.h"

namespace autotune {

// The plans alone, and how many layouts are legal, which may be none.
SearchResult rank_layouts(const Problem& problem, const LayoutChoices& choices,
                          const SearchOptions& options, bool with_closest);

// With the closest layout and the suggestions. Throws if no layout is legal.
SearchResult search_layouts(const Problem& problem, const LayoutChoices& choices,
                            const SearchOptions& options);

}  // namespace autotune
