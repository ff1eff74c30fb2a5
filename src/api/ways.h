#pragma once

#include <functional>

#include "autotune/job.h"
#include "autotune/search.h"

namespace autotune {

// One search for each of the ways in which the job's own file can state a plan, as one result.
// A job without such a file has one way, its `layout`.
SearchResult search_ways(const Job& job, int top,
                         const std::function<SearchResult(const LayoutChoices&)>& search);

// For a search: without the choices of `rl` that only a trainer's files made.
Job with_open_choices(Job job);

}  // namespace autotune
