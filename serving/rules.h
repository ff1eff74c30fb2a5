#pragma once

// Which layouts an engine can run.

#include <optional>
#include <vector>

#include "autotune/error.h"
#include "serving/problem.h"

namespace autotune {

std::optional<Error> serving_refusal(const ServingProblem& problem, const Layout& layout);

bool spreads_evenly(const Cluster& cluster, const Layout& layout);

// The one layout that the choices pin: 1 for an open size, and the rest of the GPUs for dp.
Layout served_layout(const ServingProblem& problem, const LayoutChoices& choices);

// Every legal one that can be launched, with less model parallelism first. Throws the first refusal
// if there is none.
std::vector<Layout> served_layouts(const ServingProblem& problem, const LayoutChoices& choices);

}  // namespace autotune
