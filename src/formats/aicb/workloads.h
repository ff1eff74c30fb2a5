#pragma once

// What the AICB and SimAI exports share.

#include <string_view>
#include <vector>

#include "model/step/workload.h"
#include "src/formats/export/targets.h"

namespace autotune {

inline constexpr double kMostWorkloadRows = 2e6;

// Of the stage that the options name. Refuses groups that `format` has no word for, and more rows
// than the limit. An etp group comes back as the tp group that it is.
StageWorkload stage_workload(const ExportRequest& request, std::string_view format);

// One call of ExportOptions::collective on all GPUs for each of its sizes.
std::vector<Transfer> collective_test(const ExportRequest& request);

std::string stage_note(const StageWorkload& workload);

}  // namespace autotune
