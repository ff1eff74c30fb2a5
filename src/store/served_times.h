#pragma once

// What a serving job takes from a table of layer times.

#include "profiler/fit/layer_table.h"
#include "serving/problem.h"

namespace autotune {

// The prefill and decode rows, each beside its modelled time.
TableTimes served_times(const LayerTable& table, const Calibration& calibration,
                        const ServingConstants& constants);

// What those times make of a prefill or decode row, which need not be among them.
Seconds predicted_generation(const TableTimes& times, const LayerTable& table, const LayerRow& row,
                             const Calibration& calibration, const ServingConstants& constants);

// Sets problem.table. The problem's curves must be the final ones.
TableUse apply_table(const LayerTable& table, ServingProblem& problem);

}  // namespace autotune
