#pragma once

#include "autotune/search.h"
#include "rl/phases.h"

namespace autotune {

// The trainer's layout that the choices pin. What `rl` leaves open takes the safest offloads, and
// the engine's best layout.
Estimate estimate_choices(const RlProblem& problem, const LayoutChoices& choices);

// Without suggestions, which change the job.
SearchResult search_layouts(const RlProblem& problem, const LayoutChoices& choices,
                            const SearchOptions& options);

// The result for a plan, with its notes.
Estimate estimate_plan(const RlProblem& problem, const RlPlan& plan);

}  // namespace autotune
