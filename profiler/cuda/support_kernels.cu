// Kernels that are not timed for their own sake.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "profiler/cuda/kernels.h"

namespace autotune::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocks = 2048;
constexpr long long kLongestWaitCycles = 100'000'000;  // 50 ms at 2 GHz

template <class Action>
__device__ void for_each_index(std::int64_t elements, Action action) {
  for (std::int64_t i = blockIdx.x * kThreads + threadIdx.x; i < elements;
       i += kBlocks * kThreads) {
    action(i);
  }
}

// SplitMix64's output, cut into four uniform numbers whose sum is scaled to a variance of 1.
__device__ float random_value(std::uint64_t state) {
  state *= 0x9E3779B97F4A7C15ULL;
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL;
  state ^= state >> 31;
  float sum = 0;
  for (int shift = 0; shift < 64; shift += 16) sum += static_cast<float>(state >> shift & 0xFFFF);
  return (sum / 0xFFFF - 2) * sqrtf(3);
}

template <class T>
__global__ void fill_random_kernel(T* data, std::int64_t elements, bool positive,
                                   std::uint64_t seed) {
  for_each_index(elements, [=](std::int64_t i) {
    const float value = random_value((seed << 40) + i);
    data[i] = T(positive ? fabsf(value) : value);
  });
}

__global__ void fill_constant_kernel(float* data, std::int64_t elements, float value) {
  for_each_index(elements, [=](std::int64_t i) { data[i] = value; });
}

template <class T>
__global__ void widen_kernel(const T* data, std::int64_t elements, float* floats) {
  for_each_index(elements, [=](std::int64_t i) { floats[i] = static_cast<float>(data[i]); });
}

__global__ void wait_kernel(const volatile int* flag) {
  const long long start = clock64();
  while (*flag == 0 && clock64() - start < kLongestWaitCycles) {
  }
}

__global__ void empty_kernel() {}

template <class Launch>
cudaError_t with_type(Precision precision, Launch launch) {
  if (precision == Precision::bf16) launch(__nv_bfloat16{});
  if (precision == Precision::fp16) launch(__half{});
  if (precision == Precision::fp8) launch(__nv_fp8_e4m3{});
  if (precision == Precision::fp32) launch(float{});
  return cudaGetLastError();
}

}  // namespace

cudaError_t fill_random(void* data, std::int64_t elements, Precision precision, bool positive,
                        unsigned seed, cudaStream_t stream) {
  return with_type(precision, [&](auto type) {
    fill_random_kernel<<<kBlocks, kThreads, 0, stream>>>(static_cast<decltype(type)*>(data),
                                                         elements, positive, seed);
  });
}

cudaError_t fill_constant(void* floats, std::int64_t elements, float value, cudaStream_t stream) {
  fill_constant_kernel<<<kBlocks, kThreads, 0, stream>>>(static_cast<float*>(floats), elements,
                                                         value);
  return cudaGetLastError();
}

cudaError_t widen(const void* data, std::int64_t elements, Precision precision, void* floats,
                  cudaStream_t stream) {
  return with_type(precision, [&](auto type) {
    widen_kernel<<<kBlocks, kThreads, 0, stream>>>(static_cast<const decltype(type)*>(data),
                                                   elements, static_cast<float*>(floats));
  });
}

cudaError_t wait_for_flag(const volatile int* flag, cudaStream_t stream) {
  wait_kernel<<<1, 1, 0, stream>>>(flag);
  return cudaGetLastError();
}

cudaError_t do_nothing(cudaStream_t stream) {
  empty_kernel<<<1, 1, 0, stream>>>();
  return cudaGetLastError();
}

}  // namespace autotune::cuda
