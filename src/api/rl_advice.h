#pragma once

#include "autotune/job.h"
#include "autotune/search.h"

namespace autotune {

// For an RL job that lacks room: the keys that would make it fit, the mildest first, and then the
// fewest GPUs and the longest sequence that would.
void advise_rl(SearchResult& result, const Job& job, const SearchOptions& options);

}  // namespace autotune
