// The kernels that memory bounds. Every access is 16 bytes wide.

#include <cuda_bf16.h>

#include "profiler/cuda/kernels.h"
#include "profiler/measure/kernel_constants.h"

namespace autotune::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarp = 32;
constexpr int kAdamVector = 4;

template <class T, int size>
struct alignas(16) Packed {
  T at[size];
};
using Vector = Packed<__nv_bfloat16, kVectorElements>;
using Floats = Packed<float, kAdamVector>;

// Copied as one built-in vector, since the compiler would move a struct member by member.
template <class V>
__device__ V load(const V* from) {
  V value;
  *reinterpret_cast<uint4*>(&value) = *reinterpret_cast<const uint4*>(from);
  return value;
}

template <class V>
__device__ void store(V* to, const V& value) {
  *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(&value);
}

__device__ float wide(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ std::int64_t thread_index() { return std::int64_t{blockIdx.x} * kThreads + threadIdx.x; }

// Gives every thread the block's two sums.
__device__ float2 block_sums(float2 mine) {
  __shared__ float2 warps[kThreads / kWarp];
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    mine.x += __shfl_xor_sync(~0U, mine.x, offset);
    mine.y += __shfl_xor_sync(~0U, mine.y, offset);
  }
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = mine;
  __syncthreads();
  float2 sums{0, 0};
  for (const float2& warp : warps) sums = {sums.x + warp.x, sums.y + warp.y};
  return sums;
}

// One block a row. Its second pass finds the row in the cache.
__global__ void norm_kernel(const Vector* x, const Vector* weight, Vector* y, int vectors) {
  const std::int64_t row = std::int64_t{blockIdx.x} * vectors;
  float squares = 0;
  for (int i = threadIdx.x; i < vectors; i += kThreads) {
    const Vector in = load(x + row + i);
    for (const __nv_bfloat16 value : in.at) squares += wide(value) * wide(value);
  }
  const float scale =
      rsqrtf(block_sums({squares, 0}).x / (vectors * kVectorElements) + kNormEpsilon);
  for (int i = threadIdx.x; i < vectors; i += kThreads) {
    const Vector in = load(x + row + i);
    const Vector w = load(weight + i);
    Vector out;
    for (int j = 0; j < kVectorElements; ++j) out.at[j] = wide(in.at[j]) * scale * wide(w.at[j]);
    store(y + row + i, out);
  }
}

__global__ void norm_backward_kernel(const Vector* x, const Vector* weight, const Vector* dy,
                                     Vector* dx, int vectors) {
  const std::int64_t row = std::int64_t{blockIdx.x} * vectors;
  const float width = vectors * kVectorElements;
  float2 sums{0, 0};
  for (int i = threadIdx.x; i < vectors; i += kThreads) {
    const Vector in = load(x + row + i);
    const Vector w = load(weight + i);
    const Vector gradient = load(dy + row + i);
    for (int j = 0; j < kVectorElements; ++j) {
      sums.x += wide(in.at[j]) * wide(in.at[j]);
      sums.y += wide(in.at[j]) * wide(w.at[j]) * wide(gradient.at[j]);
    }
  }
  sums = block_sums(sums);
  const float scale = rsqrtf(sums.x / width + kNormEpsilon);
  const float along_x = scale * scale * sums.y / width;
  for (int i = threadIdx.x; i < vectors; i += kThreads) {
    const Vector in = load(x + row + i);
    const Vector w = load(weight + i);
    const Vector gradient = load(dy + row + i);
    Vector out;
    for (int j = 0; j < kVectorElements; ++j) {
      out.at[j] = scale * (wide(gradient.at[j]) * wide(w.at[j]) - along_x * wide(in.at[j]));
    }
    store(dx + row + i, out);
  }
}

__global__ void activation_kernel(const Vector* gate, const Vector* up, Vector* y,
                                  std::int64_t vectors) {
  const std::int64_t i = thread_index();
  if (i >= vectors) return;
  const Vector g = load(gate + i);
  const Vector u = load(up + i);
  Vector out;
  for (int j = 0; j < kVectorElements; ++j) {
    out.at[j] = wide(g.at[j]) * sigmoid(wide(g.at[j])) * wide(u.at[j]);
  }
  store(y + i, out);
}

__global__ void activation_backward_kernel(const Vector* gate, const Vector* up, const Vector* dy,
                                           Vector* dgate, Vector* dup, std::int64_t vectors) {
  const std::int64_t i = thread_index();
  if (i >= vectors) return;
  const Vector g = load(gate + i);
  const Vector u = load(up + i);
  const Vector gradient = load(dy + i);
  Vector dg;
  Vector du;
  for (int j = 0; j < kVectorElements; ++j) {
    const float x = wide(g.at[j]);
    const float s = sigmoid(x);
    dg.at[j] = wide(gradient.at[j]) * wide(u.at[j]) * s * (1 + x * (1 - s));
    du.at[j] = wide(gradient.at[j]) * x * s;
  }
  store(dgate + i, dg);
  store(dup + i, du);
}

__global__ void adam_kernel(const Floats* gradient, Floats* parameter, Floats* mean,
                            Floats* variance, std::int64_t vectors) {
  const std::int64_t i = thread_index();
  if (i >= vectors) return;
  const Floats g = load(gradient + i);
  Floats p = load(parameter + i);
  Floats m = load(mean + i);
  Floats v = load(variance + i);
  for (int j = 0; j < kAdamVector; ++j) {
    m.at[j] = kAdamBeta1 * m.at[j] + (1 - kAdamBeta1) * g.at[j];
    v.at[j] = kAdamBeta2 * v.at[j] + (1 - kAdamBeta2) * g.at[j] * g.at[j];
    p.at[j] -= kAdamRate * (m.at[j] / (sqrtf(v.at[j]) + kAdamEpsilon) + kAdamDecay * p.at[j]);
  }
  store(parameter + i, p);
  store(mean + i, m);
  store(variance + i, v);
}

__global__ void lookup_kernel(const Vector* table, Vector* out, int vectors) {
  const std::int64_t row = blockIdx.x;
  const Vector* from = table + row * kLookupStride % gridDim.x * vectors;
  for (int i = threadIdx.x; i < vectors; i += kThreads) {
    store(out + row * vectors + i, load(from + i));
  }
}

template <class V = Vector>
V* operand(const Rows& work, int index) {
  return static_cast<V*>(work.operands[index]);
}

int row_vectors(const Rows& work) { return static_cast<int>(work.width / kVectorElements); }
unsigned blocks_for(std::int64_t threads) { return (threads + kThreads - 1) / kThreads; }

}  // namespace

cudaError_t norm(const Rows& work) {
  norm_kernel<<<work.rows, kThreads, 0, work.stream>>>(operand(work, 0), operand(work, 1),
                                                       operand(work, 2), row_vectors(work));
  return cudaGetLastError();
}

cudaError_t norm_backward(const Rows& work) {
  norm_backward_kernel<<<work.rows, kThreads, 0, work.stream>>>(
      operand(work, 0), operand(work, 1), operand(work, 2), operand(work, 3), row_vectors(work));
  return cudaGetLastError();
}

cudaError_t activation(const Rows& work) {
  const std::int64_t vectors = work.rows * row_vectors(work);
  activation_kernel<<<blocks_for(vectors), kThreads, 0, work.stream>>>(
      operand(work, 0), operand(work, 1), operand(work, 2), vectors);
  return cudaGetLastError();
}

cudaError_t activation_backward(const Rows& work) {
  const std::int64_t vectors = work.rows * row_vectors(work);
  activation_backward_kernel<<<blocks_for(vectors), kThreads, 0, work.stream>>>(
      operand(work, 0), operand(work, 1), operand(work, 2), operand(work, 3), operand(work, 4),
      vectors);
  return cudaGetLastError();
}

cudaError_t adam(const Rows& work) {
  const std::int64_t vectors = work.rows * work.width / kAdamVector;
  adam_kernel<<<blocks_for(vectors), kThreads, 0, work.stream>>>(
      operand<Floats>(work, 0), operand<Floats>(work, 1), operand<Floats>(work, 2),
      operand<Floats>(work, 3), vectors);
  return cudaGetLastError();
}

cudaError_t lookup(const Rows& work) {
  lookup_kernel<<<work.rows, kThreads, 0, work.stream>>>(operand(work, 0), operand(work, 1),
                                                         row_vectors(work));
  return cudaGetLastError();
}

}  // namespace autotune::cuda
