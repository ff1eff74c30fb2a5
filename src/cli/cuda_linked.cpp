#include "profiler/cuda/backend.h"
#include "src/cli/measure_verbs.h"

namespace autotune {

std::unique_ptr<Backend> open_cuda(int local_rank, char** /*argv*/) {
  return cuda::open_backend(local_rank);
}

}  // namespace autotune
