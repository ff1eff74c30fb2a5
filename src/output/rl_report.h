#pragma once

// The passages of a report that only an RL job has.

#include "autotune/estimate.h"
#include "autotune/job.h"
#include "src/output/table.h"

namespace autotune {

// The job with what an RL plan has chosen; any other job as it is.
Job as_planned(Job job, const Estimate& plan);

std::string describe_rl(const Job& job);

// What the plan has chosen of `rl`, as YAML that can be pasted into a job file.
std::string describe_rl_choices(const Rl& settings);

// "colocated, engine tp 2"
std::string describe_placement(const Rl& settings);

// Which phase the step waits for longest, and why.
std::string describe_bound(const Estimate& plan);

// A row for each phase, with its memory and its place on the step's timeline.
std::string phase_table(const Estimate& plan, Style style);

// The columns that tell RL plans apart, and a plan's cells for them.
std::vector<Column> rl_columns(const Job& job);
std::vector<std::string> rl_cells(const Job& job, const RlFigures& figures);

}  // namespace autotune
