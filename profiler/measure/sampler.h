#pragma once

// How long to run a workload, and what to make of the times.

#include <functional>
#include <vector>

#include "profiler/measure/measurement.h"

namespace autotune {

// Runs so many calls, and gives the time of them all. Nothing else steers the functions below, so
// ranks that are given the same times make the same calls.
using Stopwatch = std::function<Seconds(int calls)>;

Statistics summarize(std::vector<Seconds> samples);

// Spends about `budget_s`: a third to warm up, and the rest on at least three samples.
Statistics sample(const Stopwatch& stopwatch, Seconds budget_s);

// Runs for `least_s`, and then until the rate holds still or four times that has passed.
void reach_sustained_clocks(const Stopwatch& stopwatch, Seconds least_s);

}  // namespace autotune
