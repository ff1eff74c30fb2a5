#pragma once

// Two formats that time a layer's parts, and name neither model nor GPU: a job supplies those.

#include "model/layers/problem.h"
#include "profiler/fit/fit.h"
#include "profiler/readers/pasted.h"

namespace autotune {

bool is_aiob(const Pasted& text);
// Sections that time more than kernels of ours are left out.
std::vector<TimedSum> read_aiob(const Pasted& text, const Problem& problem, const Layout& layout);

// With the columns layer_name, op_name, bs, seq_len and time_ns, and perhaps tp and timed_by.
bool is_layer_table(const Pasted& text);
TimedBy layer_table_timed_by(const Pasted& text);

struct LayerTimes {
  std::vector<LayerRow> rows;
  // For the curves: the blocks' fwd and bwd rows, but for those so short that they time the host.
  std::vector<TimedSum> sums;
};

// `job` is completed, and has the framework that ran. `tp` is that of a table with no such column.
LayerTimes read_layer_table(const Pasted& text, const Job& job, const Calibration& calibration,
                            int tp);

}  // namespace autotune
