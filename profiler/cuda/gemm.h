#pragma once

#include <cublasLt.h>

#include "profiler/cuda/workload.h"

namespace autotune::cuda {

// GEMMs by cuBLASLt, with the first kernel that its heuristic names, as frameworks take it.
class Gemms {
 public:
  Gemms();

  [[nodiscard]] Launcher launcher(const GemmTask& task, cudaStream_t stream) const;
  static std::string version();

 private:
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
};

}  // namespace autotune::cuda
