#pragma once

// The passages that several reports share.

#include <string>
#include <vector>

#include "autotune/estimate.h"
#include "autotune/job.h"
#include "src/text/prose.h"

namespace autotune {

// The model, cluster and training of a completed job, with the defaults in force.
std::vector<std::pair<std::string, std::string>> job_lines(const Job& job);
std::string describe_job(const Job& job);

// A name or path, printable and short.
std::string shortened(const std::string& name);

bool has_effect(std::string_view key, const Job& job, const Layout& layout);

// As YAML that can be pasted into a job file, without the keys that have no effect.
std::string describe_layout(const Job& job, const Layout& layout);

// That, and what an RL plan has chosen of `rl`.
std::string describe_choices(const Job& job, const Estimate& plan);

// The seconds of every cause, or in RL of every phase. They sum to the step.
std::vector<std::pair<std::string_view, double>> time_parts(const Estimate& plan);

// "tp 4, pp 2, dp 8": the sizes above 1.
std::string describe_sizes(const Layout& layout);

std::string describe_speed(const Estimate& plan);

// Whether the plan fits, and by how much.
std::string describe_fit(const Estimate& plan);

// "21.3 days for 15.0T tokens, at a cost of 1.20M"; empty without training.tokens.
std::string describe_run(const Job& job, const Estimate& plan);

// One row a stage, with long runs of stages folded.
std::string memory_table(const Estimate& plan, Style style);

std::string describe_notes(const std::vector<std::string>& notes);

}  // namespace autotune
