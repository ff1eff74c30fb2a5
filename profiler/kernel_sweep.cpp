#include "profiler/kernel_sweep.h"

#include <algorithm>
#include <chrono>

#include "model/kernel_time.h"
#include "profiler/sampler.h"

namespace autotune {
namespace {

constexpr double kTimedShare = 0.6;  // the rest fills tensors and builds cuDNN's plans
constexpr double kLeastCalls = 6;    // that sampling makes, however slow they are
constexpr double kLongestTaskShare = 0.1;
constexpr Seconds kWarmUpCallS = 1e-3;

Stopwatch stopwatch_of(Workload& workload) {
  return [&workload](int calls) { return workload.time(calls); };
}

Seconds least_time(const Task& task, const Problem& problem) {
  const std::optional<Call> call = call_of(task);
  return call ? kLeastCalls * call_time(*call, problem.cluster, problem.calibration) : 0;
}

}  // namespace

Seconds warm_up(Backend& backend, const Problem& problem) {
  const Precision precision = activation_precision(problem.training.precision);
  const double flops = kWarmUpCallS * peak_flops(problem.cluster.gpu, precision);
  const double side = std::exp2(std::round(std::log2(flops / 2) / 3));
  const auto workload = backend.prepare(GemmTask{{side, side, side, 1, precision}});
  reach_sustained_clocks(stopwatch_of(*workload), backend.pace().warm_up_s);
  return sample(stopwatch_of(*workload), backend.pace().task_s).median_s;
}

std::vector<Measurement> sweep_kernels(Backend& backend, const Problem& problem,
                                       std::span<const Task> tasks, Seconds limit_s,
                                       const Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  const auto count = static_cast<double>(tasks.size());
  const Seconds budget_s = std::min(backend.pace().task_s, kTimedShare * limit_s / count);

  std::vector<Measurement> measurements;
  for (const Task& task : tasks) {
    const std::chrono::duration<Seconds> spent = std::chrono::steady_clock::now() - start;
    Measurement measurement{task};
    std::string why;
    try {
      if (least_time(task, problem) >
          std::min(limit_s - spent.count(), kLongestTaskShare * limit_s)) {
        throw Unrunnable(Outcome::out_of_time, "raise --seconds to time it");
      }
      measurement.time = sample(stopwatch_of(*backend.prepare(task)), budget_s);
    } catch (const Unrunnable& refusal) {
      measurement.outcome = refusal.outcome();
      why = refusal.what();
    }
    measurements.push_back(measurement);
    progress(measurement, why, static_cast<double>(measurements.size()) / count);
  }
  return measurements;
}

}  // namespace autotune
