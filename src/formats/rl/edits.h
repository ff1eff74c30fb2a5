#pragma once

// From a plan to the settings of a library's table.

#include "src/formats/export/refusals.h"
#include "src/formats/megatron/edits.h"
#include "src/formats/rl/table.h"

namespace autotune {

// The changes after which these settings have each statement's values.
std::vector<Edit> edits_of(std::span<const Setting> rows, const Arguments& args,
                           const std::vector<Stated>& statements);

// The same for a whole plan, and then what gives the followers the policy's values.
std::vector<Edit> rl_edits(const RlTable& table, const Arguments& args, const Job& job,
                           const Layout& layout);

// Every setting, whatever the tool's default is. A null stands for the tool's own choice.
Changes whole_settings(std::span<const Setting> rows, const std::vector<Stated>& statements);
Changes whole_settings(const RlTable& table, const Job& job, const Layout& layout);

// Reads an export as `import` would, and refuses the first key in which it differs from the plan.
// Only the keys of `section` count.
void require_reads_as_plan(const Refusals& target, const std::string& name, const std::string& text,
                           const Job& job, const Layout& layout, std::string_view section = "");

// A search keeps to what the library can run, and a trainer on Megatron to its sharder.
std::vector<LayoutChoices> rl_ways(const Run& run, const Job& job);

}  // namespace autotune
