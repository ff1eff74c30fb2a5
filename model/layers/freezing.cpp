#include "model/layers/freezing.h"

#include <utility>

#include "model/layers/autocast.h"
#include "model/layers/frozen_layers.h"

namespace autotune {

void freeze(const Shard& shard, Operators& operators) {
  const bool unfused =
      !shard.problem.fuses_norms(shard.model) && shard.problem.training.lora.rank == 0;
  Operator* source = nullptr;  // keeps the next linear layer's input
  for (Operator& op : operators) {
    op.frozen_bytes = weight_bytes(shard.problem, shard.layout);
    auto* stream = std::get_if<Elementwise>(&op.work);
    if (op.role == Role::lookup) op.backward_transient = stream->backward_bytes = 0;
    // Only the weight's gradient reads an unfused norm's unscaled result.
    if (unfused && is_norm(op.role) && op.role != Role::gated_norm && op.kept > 0)
      op.kept *= kFp32Bytes / (kFp32Bytes + shard.element);
    if (op.role == Role::input_norm || is_activation(op.role) || op.role == Role::permute)
      source = &op;

    auto* matmul = std::get_if<Matmul>(&op.work);
    if (matmul == nullptr || !matmul->has_weights) continue;
    const GemmShape& shape = matmul->forward;
    matmul->differentiates_weights = false;
    if (!shard.spec.accumulates_in_gemm)
      op.backward_transient -= shape.n * shape.k * shape.batch * shard.element;
    if (source == nullptr) continue;
    const double rows = is_norm(source->role) ? std::min(shape.m, shard.local_tokens) : shape.m;
    const double freed = std::min(source->kept, rows * shape.k * shape.batch * shard.element);
    source->kept -= freed;
    std::exchange(source, nullptr)->forward_transient += freed;
  }
  if (shard.problem.training.lora.rank == 0) return;
  const Operators described = std::exchange(operators, {});
  const FrozenLayers frozen(shard, described);
  for (Operator op : described) {
    const auto* matmul = std::get_if<Matmul>(&op.work);
    if (matmul != nullptr && matmul->has_weights) frozen.cast(op, false, operators);
    operators.push_back(op);
  }
}

// A tensor is freed once its reader has run, so an operator holds its input and its output.
void drop_backward(Operators& operators, double beside) {
  double input = 0;
  double residual = 0;
  for (Operator& op : operators) {
    const double output = std::max(op.kept, op.forward_transient);
    if (op.role == Role::input) residual = output;
    op.forward_transient = beside + residual + input + output;
    if (output > 0 && op.role != Role::input) input = output;
    op.kept = op.backward_transient = 0;
    op.differentiated = false;
    op.rerun_by = op.freed_by = 0;
  }
}

void leave_idle(Operators& operators) {
  for (Operator& op : operators) {
    op.work = Elementwise{.kernels = 0};
    op.kept = op.forward_transient = op.backward_transient = 0;
    op.differentiated = false;
  }
}

}  // namespace autotune
