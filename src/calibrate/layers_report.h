#pragma once

// What `fit` prints of real layers.

#include "profiler/fit/layer_fit.h"
#include "src/text/prose.h"

namespace autotune {

std::string layers_report(const LayerProfile& profile, Style style);
std::string held_out_report(const std::vector<LayerError>& errors, bool timed, Style style);

}  // namespace autotune
