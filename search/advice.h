#pragma once

#include "autotune/search.h"
#include "model/layers/problem.h"

namespace autotune {

// If nothing fits, the fewest GPUs and the longest sequence with which something does. If the GPU
// count or the batch divides badly, the nearest ones that run much better.
std::vector<Suggestion> suggest(const Problem& problem, const LayoutChoices& choices,
                                const SearchOptions& options, const SearchResult& result);

}  // namespace autotune
