#pragma once

#include <string_view>

#include "autotune/error.h"
#include "autotune/job.h"

namespace autotune {

// The error, after the place where its key was written: "job.yaml:7: ", "--set: " or "job.yaml: ".
// An error that has its place already, or whose job was built in code, comes back unchanged.
Error located(const Job& job, const Error& error);

// An empty place adds nothing.
Error error_at(std::string_view place, std::string_view key, std::string_view message);

}  // namespace autotune
