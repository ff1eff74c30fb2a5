#pragma once

// What a back end can be asked to time.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "model/core/names.h"
#include "model/fit/timing.h"

namespace autotune {

// Decides which operands are transposed, as in a linear layer's three products.
enum class GemmPass { forward, input_gradient, weight_gradient };

struct GemmTask {
  GemmShape shape;
  GemmPass pass = GemmPass::forward;

  // The result is m x n, row by row. fp8 kernels read both operands along k, whatever the pass.
  [[nodiscard]] bool a_is_k_by_m() const { return !fp8() && pass == GemmPass::weight_gradient; }
  [[nodiscard]] bool b_is_n_by_k() const { return fp8() || pass == GemmPass::forward; }
  [[nodiscard]] bool fp8() const { return shape.precision == Precision::fp8; }
  bool operator==(const GemmTask&) const = default;
};

// In bf16. Tensors are ordered by batch, position, head and dimension.
struct AttentionTask {
  AttentionShape shape;
  bool backward = false;

  bool operator==(const AttentionTask&) const = default;
};

struct StreamTask {
  StreamKernel kernel = StreamKernel::norm;
  std::int64_t rows = 0;
  std::int64_t width = 0;  // a multiple of kVectorElements

  bool operator==(const StreamTask&) const = default;
};

// An empty kernel, or a copy from or to pinned memory.
enum class HostWork { launch, copy_to_device, copy_to_host };

struct HostTask {
  HostWork work = HostWork::launch;
  std::int64_t bytes = 0;

  bool operator==(const HostTask&) const = default;
};

struct CollectiveTask {
  Collective collective = Collective::all_reduce;
  std::int64_t bytes = 0;  // the whole buffer on one rank
  Placement group;

  bool operator==(const CollectiveTask&) const = default;
};

using Task = std::variant<GemmTask, AttentionTask, StreamTask, HostTask, CollectiveTask>;

constexpr auto names(GemmPass /*tag*/) {
  return words("forward", "input-gradient", "weight-gradient");
}
constexpr auto names(StreamKernel /*tag*/) {
  return words("norm", "norm-backward", "activation", "activation-backward", "adam", "lookup");
}
constexpr auto names(HostWork /*tag*/) { return words("launch", "copy-to-device", "copy-to-host"); }
constexpr auto names(Collective /*tag*/) {
  return words("none", "all-reduce", "all-gather", "reduce-scatter", "all-to-all", "send",
               "broadcast");
}

// The same work as the time model prices it. No curve describes a host task.
std::optional<Call> call_of(const Task& task, Attention kernel = Attention::cudnn);

// "bf16 GEMM 4096 x 1536 x 8192, forward"
std::string label(const Task& task);

}  // namespace autotune
