#pragma once

// What `fit` says of a table of layer times.

#include "model/fit/timing.h"
#include "profiler/fit/layer_table.h"
#include "src/output/table.h"

namespace autotune {

std::string table_report(const LayerTable& timed, Style style);

// For each operation, the errors on those of `other`'s rows whose points `fitted` does not have.
std::vector<CurveFit> judge_table(const LayerTable& fitted, LayerTable other,
                                  const Calibration& calibration);

}  // namespace autotune
