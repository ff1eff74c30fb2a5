#pragma once

// A profile replaces some of a cluster's figures with measured ones, so varying those shows
// nothing.

#include <string>
#include <vector>

#include "autotune/job.h"

namespace autotune {

// Throws if the job's profile replaces its value of one of these keys.
void check_profile_spares(const Job& job, const std::vector<std::string>& keys);

// Throws if the jobs differ in a figure that their profile makes the same.
void check_profile_spares(const Job& job, const Job& other);

}  // namespace autotune
