#pragma once

#include <array>

#include "autotune/estimate.h"
#include "model/layers/problem.h"
#include "model/ranks/topology.h"

namespace autotune {

// Few published runs have longer sequences.
inline constexpr int kLongestWellMeasuredSequence = 32768;

// Of the step, spent waiting for the network between nodes.
double network_share(const TimeByCause& time, Seconds step_s, const Placements& placements);

// The job has a real router, and does not say how uneven it is.
bool guesses_routing(const Problem& problem);

// Should hold 80% of real runs.
std::array<Seconds, 2> step_range(const Problem& problem, Seconds step_s, double network);

}  // namespace autotune
