#pragma once

#include <string>
#include <string_view>

#include "src/formats/trainer/export.h"

namespace autotune {

// Bash that sets the environment, writes the plan's files and leaves the program with its arguments
// in "$@" and PLAN_ARGS. `make_folder` sets $folder to a new folder for those files.
std::string trainer_preamble(const ExportRequest& request, std::string_view make_folder);

}  // namespace autotune
