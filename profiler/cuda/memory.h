#pragma once

#include <vector>

#include "profiler/cuda/status.h"
#include "profiler/measure/tensors.h"

namespace autotune::cuda {

using DeviceMemory = Owned<void*, cudaFree>;
using PinnedMemory = Owned<void*, cudaFreeHost>;

DeviceMemory allocate(double bytes);
PinnedMemory allocate_pinned(std::size_t bytes);

// The addresses of one set of a task's tensors.
using Operands = std::vector<void*>;

// Several sets of a task's tensors, filled as their use says.
class Buffers {
 public:
  Buffers(std::vector<Tensor> tensors, int sets, cudaStream_t stream);

  [[nodiscard]] const std::vector<Operands>& sets() const { return sets_; }
  [[nodiscard]] std::vector<float> read(std::size_t tensor) const;

 private:
  std::vector<Tensor> tensors_;
  cudaStream_t stream_;
  DeviceMemory memory_;
  std::vector<Operands> sets_;
};

}  // namespace autotune::cuda
