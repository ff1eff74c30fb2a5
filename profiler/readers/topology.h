#pragma once

// The matrix of `nvidia-smi topo -m`.

#include "profiler/fit/profile.h"
#include "profiler/readers/pasted.h"

namespace autotune {

bool is_topology(const Pasted& text);
NodeLinks read_topology(const Pasted& text);

}  // namespace autotune
