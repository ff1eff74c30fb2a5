#include "profiler/measure/kernel_sweep.h"

#include <algorithm>
#include <chrono>

#include "model/hardware/kernel_time.h"
#include "profiler/measure/sampler.h"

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
                                       const OnMeasured& progress, const Interrupted& interrupted) {
  const auto start = std::chrono::steady_clock::now();
  const Pace pace = backend.pace();
  auto turns = static_cast<double>(tasks.size()) * pace.rounds;
  const Seconds budget_s = std::min(pace.task_s, kTimedShare * limit_s / turns);
  const auto spent_s = [start] {
    return std::chrono::duration<Seconds>(std::chrono::steady_clock::now() - start).count();
  };
  const auto measure = [&](const Task& task, std::string& why) {
    Measurement measurement{task};
    try {
      if (least_time(task, problem) > std::min(limit_s - spent_s(), kLongestTaskShare * limit_s)) {
        throw Unrunnable(Outcome::out_of_time, "raise --seconds to time it");
      }
      measurement.time = sample(stopwatch_of(*backend.prepare(task)), budget_s);
    } catch (const Unrunnable& refusal) {
      measurement.outcome = refusal.outcome();
      why = refusal.what();
    }
    return measurement;
  };

  std::vector<Measurement> measurements;
  double turn = 0;
  for (const Task& task : tasks) {
    if (interrupted()) return measurements;
    std::string why;
    measurements.push_back(measure(task, why));
    progress(measurements.back(), why, ++turn / turns);
  }
  const auto rounds = static_cast<int>(std::min<double>(pace.rounds, pace.rounds_s / spent_s()));
  turns = turn * rounds;
  for (int round = 1; round < rounds; ++round) {
    for (Measurement& best : measurements) {
      if (interrupted()) return measurements;
      if (best.outcome == Outcome::timed) {
        std::string why;
        const Measurement again = measure(best.task, why);
        if (why.empty() && again.time.median_s < best.time.median_s) best = again;
      }
      progress(best, "", ++turn / turns);
    }
  }
  return measurements;
}

}  // namespace autotune
