#pragma once

// What a fine-tuner would try when a job does not fit.

#include "autotune/job.h"
#include "autotune/search.h"

namespace autotune {

// No plan is safe, or only with an offload that the job does not ask for.
bool lacks_room(const SearchResult& result);

// Each has a safe plan without offload. Empty unless the job is one of plain PyTorch.
std::vector<Remedy> remedies_for(const Job& job, const SearchResult& result,
                                 const SearchOptions& options);

}  // namespace autotune
