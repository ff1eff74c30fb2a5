#pragma once

#include "profiler/measure/backend.h"

namespace autotune::cuda {

// Takes the GPU of that number, or the only one that the launcher has left visible. If there is
// none, throws an Error that says why and what to do.
std::unique_ptr<Backend> open_backend(int local_rank);

}  // namespace autotune::cuda
