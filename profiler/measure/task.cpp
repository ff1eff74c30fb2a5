#include "profiler/measure/task.h"

#include <fmt/format.h>

#include "profiler/measure/tensors.h"

namespace autotune {
namespace {

struct Labeller {
  std::string operator()(const GemmTask& task) const {
    const GemmShape& s = task.shape;
    return fmt::format("{} GEMM {} x {} x {}{}, {}{}", name_of(s.precision), s.m, s.n, s.k,
                       s.batch > 1 ? fmt::format(" ({} groups)", s.batch) : "", name_of(task.pass),
                       s.accumulates ? " into fp32" : "");
  }
  std::string operator()(const AttentionTask& task) const {
    const AttentionShape& s = task.shape;
    return fmt::format("attention {} x {} tokens, {}/{} heads of {}/{}{}, {}", s.batch, s.seq_len,
                       s.heads, s.kv_heads, s.qk_dim, s.v_dim,
                       s.window > 0 ? fmt::format(", window {}", s.window) : "",
                       task.backward ? "backward" : "forward");
  }
  std::string operator()(const StreamTask& task) const {
    return fmt::format("{} {} x {}", name_of(task.kernel), task.rows, task.width);
  }
  std::string operator()(const HostTask& task) const {
    if (task.work == HostWork::launch) return "launch";
    return fmt::format("{} of {} bytes", name_of(task.work), task.bytes);
  }
  std::string operator()(const CollectiveTask& task) const {
    return fmt::format("{} of {} bytes on {} ranks", name_of(task.collective), task.bytes,
                       task.group.ranks);
  }
};

}  // namespace

std::optional<Call> call_of(const Task& task, Attention kernel) {
  if (const auto* gemm = std::get_if<GemmTask>(&task)) return gemm->shape;
  if (const auto* attention = std::get_if<AttentionTask>(&task)) {
    return AttentionCall{attention->shape, attention->backward, kernel};
  }
  if (const auto* stream = std::get_if<StreamTask>(&task)) {
    return StreamCall{traffic_bytes(task), stream->kernel};
  }
  if (const auto* exchange = std::get_if<CollectiveTask>(&task)) {
    return CollectiveCall{exchange->collective, static_cast<double>(exchange->bytes),
                          exchange->group};
  }
  return std::nullopt;
}

std::string label(const Task& task) { return std::visit(Labeller{}, task); }

}  // namespace autotune
