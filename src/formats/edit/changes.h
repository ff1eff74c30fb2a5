#pragma once

// From a plan to the changes after which a user's settings give it.

#include "src/formats/import/tool.h"

namespace autotune {

struct Rewrite {
  Run run;  // with the changes made to its settings, and not yet to its texts
  Changes changes;
  std::vector<std::string> notes;
};

// Throws if the tool cannot be told the plan.
Rewrite rewrite_for(const Run& run, const Job& job, const Layout& layout);

void apply_change(Run& run, const Change& change);
// Applies and records those that change something.
void make_changes(Rewrite& rewrite, const Changes& changes);

// The keys of `training`, `layout` and `rl` in which the run differs from the plan. Only those of
// `rl` have their section.
std::vector<std::string> differing_keys(const Run& run, const Job& job, const Layout& layout);

// With its section.
std::string whole_key(const Job& job, const std::string& key);

// The run's job on the model and the cluster of `job`, with more overrides.
Job job_beside(const Run& run, const Job& job, std::vector<std::string> overrides);

}  // namespace autotune
