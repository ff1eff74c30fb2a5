#include "profiler/measure/tensors.h"

#include <algorithm>

namespace autotune {
namespace {

constexpr double kCachesRotated = 3;
constexpr double kMostSets = 256;

using Tensors = std::vector<Tensor>;

Tensor written(Tensor tensor) {
  tensor.use = Use::written;
  return tensor;
}

Tensors list(const GemmTask& task) {
  const GemmShape& s = task.shape;
  const std::int64_t outputs = to_bytes(s.batch * s.m * s.n);
  return {{to_bytes(s.batch * s.m * s.k), s.precision},
          {to_bytes(s.batch * s.k * s.n), s.precision},
          s.accumulates ? Tensor{outputs, Precision::fp32, Use::updated}
                        : Tensor{outputs, activation_precision(s.precision), Use::written}};
}

Tensors list(const AttentionTask& task) {
  const AttentionShape& s = task.shape;
  const double tokens = s.batch * s.seq_len;
  const Tensor q{to_bytes(tokens * s.heads * s.qk_dim)};
  const Tensor k{to_bytes(tokens * s.kv_heads * s.qk_dim)};
  const Tensor v{to_bytes(tokens * s.kv_heads * s.v_dim)};
  const Tensor o{to_bytes(tokens * s.heads * s.v_dim)};
  if (!task.backward) return {q, k, v, written(o)};
  return {q, k, v, o, written(q), written(k), written(v)};
}

Tensors list(const StreamTask& task) {
  const Tensor x{task.rows * task.width};
  const Tensor weight{task.width};
  const Tensor state{x.elements, Precision::fp32, Use::updated};
  switch (task.kernel) {
    case StreamKernel::norm:
      return {x, weight, written(x)};
    case StreamKernel::norm_backward:
      return {x, weight, x, written(x)};
    case StreamKernel::activation:
      return {x, x, written(x)};
    case StreamKernel::activation_backward:
      return {x, x, x, written(x), written(x)};
    case StreamKernel::adam:
      return {{x.elements, Precision::fp32},
              state,
              state,
              {x.elements, Precision::fp32, Use::updated, true}};
    default:
      return {x, written(x)};
  }
}

Tensors list(const HostTask& task) {
  if (task.work == HostWork::launch) return {};
  return {{task.bytes / 4, Precision::fp32}};
}

Tensors list(const CollectiveTask& task) {
  const Tensor whole{task.bytes / 4, Precision::fp32};
  const Tensor piece{whole.elements / task.group.ranks, Precision::fp32};
  return {task.collective == Collective::all_gather ? piece : whole,
          written(task.collective == Collective::reduce_scatter ? piece : whole)};
}

}  // namespace

std::vector<Tensor> tensors_of(const Task& task) {
  return std::visit([](const auto& each) { return list(each); }, task);
}

double traffic_bytes(const Task& task) {
  double bytes = 0;
  for (const Tensor& tensor : tensors_of(task)) {
    bytes += tensor.bytes() * (tensor.use == Use::updated ? 2 : 1);
  }
  return bytes;
}

int rotation(const Task& task, double cache_bytes) {
  double bytes = 0;
  for (const Tensor& tensor : tensors_of(task)) bytes += tensor.bytes();
  if (bytes == 0) return 1;
  return static_cast<int>(
      std::clamp(std::ceil(kCachesRotated * cache_bytes / bytes), 1.0, kMostSets));
}

}  // namespace autotune
