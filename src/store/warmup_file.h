#pragma once

// The key `warmup`, which the probe's file and a profile both have.

#include "profiler/fit/profile.h"
#include "src/text/value.h"

namespace autotune {

std::string warmup_text(const Warmup& warmup);
Warmup read_warmup(const Value& map);

}  // namespace autotune
