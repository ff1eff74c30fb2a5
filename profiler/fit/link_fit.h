#pragma once

// From timed collectives to one link's rate and curve, as far as the timings show them.

#include <optional>
#include <span>
#include <string_view>

#include "profiler/fit/profile.h"

namespace autotune {

// Fits "scale_up" or "network", in that order, to those of the timings that are of it. If they only
// bound the link's rate, the bounds are returned.
std::optional<RateBounds> fit_link(std::string_view curve, std::span<const Timing> timings,
                                   Cluster& cluster, Calibration& calibration);

}  // namespace autotune
