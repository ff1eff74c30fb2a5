#pragma once

#include <string>

#include "autotune/autotune.h"

namespace autotune {

// What `export --json` prints: the launch, and the plan that it starts.
std::string to_json(const Launch& launch, const Estimate& plan);

}  // namespace autotune
