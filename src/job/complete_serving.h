#pragma once

#include "autotune/job.h"

namespace autotune {

// Fills in the engine's defaults that do not depend on the layout, and refuses limits that
// contradict each other.
void complete_serving(Serving& serving, const Model& model, const Device& gpu);

// The longest request that a completed job admits, however large its cache is.
int most_request_tokens(const Serving& serving, const Model& model);

}  // namespace autotune
