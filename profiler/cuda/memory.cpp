#include "profiler/cuda/memory.h"

#include "profiler/cuda/kernels.h"

namespace autotune::cuda {
namespace {

constexpr double kAlignment = 512;  // PyTorch's; cuBLASLt's heuristics assume 256
constexpr int kNanByte = 0xFF;      // all ones is a NaN in every precision

double padded(const Tensor& tensor) { return std::ceil(tensor.bytes() / kAlignment) * kAlignment; }

}  // namespace

DeviceMemory allocate(double bytes) {
  return create<DeviceMemory>([bytes](void** address) {
    check(cudaMalloc(address, static_cast<std::size_t>(to_bytes(bytes))), "allocate tensors");
  });
}

PinnedMemory allocate_pinned(std::size_t bytes) {
  return create<PinnedMemory>(
      [bytes](void** address) { check(cudaMallocHost(address, bytes), "pin host memory"); });
}

Buffers::Buffers(std::vector<Tensor> tensors, int sets, cudaStream_t stream)
    : tensors_(std::move(tensors)), stream_(stream), sets_(sets) {
  double set_bytes = 0;
  for (const Tensor& tensor : tensors_) set_bytes += padded(tensor);
  memory_ = allocate(set_bytes * sets);

  auto* next = static_cast<char*>(memory_.get());
  unsigned seed = 0;
  for (Operands& set : sets_) {
    for (const Tensor& tensor : tensors_) {
      const auto bytes = static_cast<std::size_t>(padded(tensor));
      check(tensor.use == Use::written ? cudaMemsetAsync(next, kNanByte, bytes, stream)
                                       : fill_random(next, tensor.elements, tensor.precision,
                                                     tensor.positive, ++seed, stream),
            "fill a tensor");
      set.push_back(next);
      next += bytes;
    }
  }
}

std::vector<float> Buffers::read(std::size_t tensor) const {
  const Tensor& which = tensors_.at(tensor);
  std::vector<float> values(which.elements);
  const std::size_t bytes = values.size() * sizeof(float);
  const DeviceMemory wide = allocate(static_cast<double>(bytes));
  check(widen(sets_.front()[tensor], which.elements, which.precision, wide.get(), stream_),
        "convert a tensor");
  check(cudaMemcpyAsync(values.data(), wide.get(), bytes, cudaMemcpyDeviceToHost, stream_),
        "copy a tensor");
  check(cudaStreamSynchronize(stream_), "read a tensor");
  return values;
}

}  // namespace autotune::cuda
