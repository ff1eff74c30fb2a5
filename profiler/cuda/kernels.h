#pragma once

// Our own kernels. Each function queues one, and returns the status of its launch.

#include <cuda_runtime_api.h>

#include <cstdint>

#include "autotune/job.h"

namespace autotune::cuda {

// Close to a standard normal distribution, or its absolute value.
cudaError_t fill_random(void* data, std::int64_t elements, Precision precision, bool positive,
                        unsigned seed, cudaStream_t stream);
cudaError_t fill_constant(void* floats, std::int64_t elements, float value, cudaStream_t stream);
cudaError_t widen(const void* data, std::int64_t elements, Precision precision, void* floats,
                  cudaStream_t stream);

// Holds the stream until the host sets the flag, or for a fraction of a second.
cudaError_t wait_for_flag(const volatile int* flag, cudaStream_t stream);
cudaError_t do_nothing(cudaStream_t stream);

// The operands are in the order of tensors_of().
struct Rows {
  void* const* operands;
  std::int64_t rows;
  std::int64_t width;
  cudaStream_t stream;
};

cudaError_t norm(const Rows& work);
cudaError_t norm_backward(const Rows& work);
cudaError_t activation(const Rows& work);
cudaError_t activation_backward(const Rows& work);
cudaError_t adam(const Rows& work);
cudaError_t lookup(const Rows& work);

}  // namespace autotune::cuda
