#include "profiler/measure/self_check.h"

#include "profiler/cpu/kernels.h"
#include "profiler/measure/tensors.h"

namespace autotune {
namespace {

// Rounding to bf16 alone is an error of 0.0017; attention rounds its weights too.
constexpr double kNarrowTolerance = 1e-2;
constexpr double kFp32Tolerance = 1e-5;

// No two sides are equal, so that a wrong transpose or stride cannot pass.
std::vector<Task> checked_tasks() {
  std::vector<Task> tasks;
  for (const Precision precision :
       {Precision::bf16, Precision::fp16, Precision::fp8, Precision::fp32}) {
    tasks.emplace_back(GemmTask{{96, 160, 208, 1, precision}, GemmPass::forward});
    tasks.emplace_back(GemmTask{{96, 160, 208, 1, precision}, GemmPass::input_gradient});
    tasks.emplace_back(GemmTask{{96, 160, 208, 1, precision, true}, GemmPass::weight_gradient});
    tasks.emplace_back(GemmTask{{48, 80, 112, 3, precision}, GemmPass::forward});
  }
  for (const AttentionShape& shape :
       {AttentionShape{2, 192, 3, 3, 64, 64}, AttentionShape{1, 320, 4, 2, 128, 128},
        AttentionShape{1, 256, 2, 2, 192, 128}, AttentionShape{1, 320, 2, 1, 64, 64, 16}}) {
    tasks.emplace_back(AttentionTask{shape, false});
    tasks.emplace_back(AttentionTask{shape, true});
  }
  for (std::size_t kernel = 0; kernel < names(StreamKernel{}).size(); ++kernel) {
    tasks.emplace_back(StreamTask{static_cast<StreamKernel>(kernel), 37, 2568});
  }
  return tasks;
}

double relative_error(const std::vector<float>& values, const std::vector<float>& reference) {
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    difference += std::pow(values[i] - reference[i], 2);
    size += std::pow(reference[i], 2);
  }
  return std::sqrt(difference / size);
}

Agreement compare(Backend& backend, const Task& task) {
  const auto* stream = std::get_if<StreamTask>(&task);
  const bool exact = stream != nullptr && stream->kernel == StreamKernel::adam;
  Agreement result{.task = task, .tolerance = exact ? kFp32Tolerance : kNarrowTolerance};

  const auto workload = backend.prepare(task);
  const std::vector<Tensor> tensors = tensors_of(task);
  cpu::Values twin;
  for (std::size_t i = 0; i < tensors.size(); ++i) twin.push_back(workload->read(i));
  cpu::compute(task, twin);
  workload->time(1);
  for (std::size_t i = 0; i < tensors.size() && !std::isnan(result.error); ++i) {
    const double error = relative_error(workload->read(i), twin[i]);
    if (!(error <= result.error)) result.error = error;
  }
  return result;
}

// Ampere has no fp8, and cuDNN has windows and unequal heads only in some releases.
bool may_be_absent(const Task& task) {
  if (const auto* gemm = std::get_if<GemmTask>(&task)) return gemm->fp8();
  const auto* attention = std::get_if<AttentionTask>(&task);
  return attention != nullptr &&
         (attention->shape.window > 0 || attention->shape.qk_dim != attention->shape.v_dim);
}

}  // namespace

bool Agreement::fails() const {
  return skipped.empty() ? !(error <= tolerance) : !may_be_absent(task);
}

std::vector<Agreement> self_check(Backend& backend) {
  std::vector<Agreement> results;
  for (const Task& task : checked_tasks()) {
    try {
      results.push_back(compare(backend, task));
    } catch (const Unrunnable& refusal) {
      results.push_back({.task = task, .skipped = refusal.what()});
    }
  }
  return results;
}

}  // namespace autotune
