#pragma once

#include <optional>

#include "autotune/error.h"
#include "serving/problem.h"

namespace autotune {

// Weights that share a scale in a quantized checkpoint must stay on one tp rank.
std::optional<Error> cut_group_refusal(const ServingProblem& problem, const Layout& layout);

}  // namespace autotune
