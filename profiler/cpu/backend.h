#pragma once

#include "profiler/measure/backend.h"

namespace autotune::cpu {

// One core, as a device of one SM. A task whose tensors exceed `memory_bytes` is out of memory.
std::unique_ptr<Backend> open_backend(double memory_bytes);

}  // namespace autotune::cpu
