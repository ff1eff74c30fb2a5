#pragma once

#include <cudnn.h>

#include "profiler/cuda/workload.h"

namespace autotune::cuda {

// Fused attention by cuDNN, as in training: the forward pass keeps the softmax's sums.
class Attentions {
 public:
  explicit Attentions(cudaStream_t stream);

  // For a backward task, first runs the forward pass on each set.
  [[nodiscard]] Launcher launcher(const AttentionTask& task, const Buffers& buffers) const;
  static std::string version();

 private:
  cudaStream_t stream_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
};

}  // namespace autotune::cuda
