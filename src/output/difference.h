#pragma once

// How one plan differs from another.

#include <string>
#include <vector>

#include "autotune/autotune.h"

namespace autotune {

const Stage& fullest_stage(const Estimate& plan);

// "tp 8 -> 4, dp 8 -> 16", without the keys that have no effect.
std::string describe_changes(const Job& job, const Layout& from, const Layout& to);

// "takes 3.1% longer: bubble +0.210 s, gemm +0.102 s, recompute -0.050 s", and any risk that it
// runs.
std::string describe_gap(const Estimate& plan, const Estimate& reference);

// Each entry is a flag with its values, a variable, or a line of a config file.
struct LaunchChanges {
  std::vector<std::string> removed;
  std::vector<std::string> added;
};

// Empty if the framework's export refuses either plan.
LaunchChanges launch_changes(const Job& job, const Estimate& from, const Job& other,
                             const Estimate& to);

std::string describe_launch_changes(const LaunchChanges& changes);

}  // namespace autotune
