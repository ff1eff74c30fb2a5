#include "search/tuning/faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "model/hardware/factors.h"

namespace autotune {
namespace {

constexpr double kFarSlower = 1.5;
constexpr double kFarFaster = 2;  // new software is often faster than the runs on record
constexpr double kBeyondRange = 1.25;
constexpr int kBisections = 20;

struct Fault {
  std::array<std::string_view, 2> factors;
  double worst = 1;  // the largest slowdown that it is taken to cause
  std::string_view what;
  std::string_view check;
};

constexpr auto kFaults = std::to_array<Fault>({
    {{"gemm", "attention"},
     4,
     "One GPU computes",
     "look for a throttled or shared one with `nvidia-smi -q -d PERFORMANCE,PIDS`"},
    {{"network", "network_latency"},
     100,
     "The network is",
     "see with NCCL_DEBUG=INFO whether NCCL fell back to sockets or lost a NIC, and run "
     "nccl-tests"},
    {{"scale_up"},
     30,
     "The links inside a node are",
     "see with `nvidia-smi topo -m` and NCCL_P2P_DISABLE whether NVLink is in use"},
    {{"launch", "micro_batch"},
     10,
     "The host launches kernels",
     "give each rank several cores, and turn off profilers and CUDA_LAUNCH_BLOCKING"},
    {{"allocator"},
     30,
     "Memory is nearly full, and the allocator frees its cache",
     "read num_alloc_retries in torch.cuda.memory_stats(), and try expandable_segments"},
});

// The slowdown at which the fault explains the run; none if even its worst does not.
std::optional<double> slowdown_for(const Fault& fault, Forecaster& run, const Factors& healthy) {
  const auto explains = [&](double slowdown) {
    Factors factors = healthy;
    for (const std::string_view name : fault.factors) {
      if (!name.empty()) factors[std::string(name)] = factor_of(healthy, name) * slowdown;
    }
    return run.step_s(factors) >= run.observed().step_s;
  };
  if (!explains(fault.worst)) return std::nullopt;
  double low = 1;
  double high = fault.worst;
  for (int i = 0; i < kBisections; ++i) {
    const double middle = std::sqrt(low * high);
    (explains(middle) ? high : low) = middle;
  }
  return high;
}

}  // namespace

bool is_far_slower(Forecaster& run, const Factors& factors) {
  return run.observed().step_s >
         std::max(kFarSlower * run.step_s(factors), kBeyondRange * run.step_s_range(factors)[1]);
}

bool is_far_faster(Forecaster& run, const Factors& factors) {
  return run.observed().step_s <
         std::min(run.step_s(factors) / kFarFaster, run.step_s_range(factors)[0] / kBeyondRange);
}

std::vector<std::string> causes_of_slowness(Forecaster& run, const Factors& factors) {
  std::multimap<double, std::string> by_severity;
  for (const Fault& fault : kFaults) {
    if (const std::optional<double> slowdown = slowdown_for(fault, run, factors)) {
      by_severity.emplace(std::log(*slowdown) / std::log(fault.worst),
                          fmt::format("{} {:.1f} times slower than expected: {}.", fault.what,
                                      *slowdown, fault.check));
    }
  }
  std::vector<std::string> causes;
  for (const auto& [severity, sentence] : by_severity) causes.push_back(sentence);
  causes.push_back(fmt::format(
      "Each step waits {:.3g} s for something else: time the data loader and the logging, and "
      "check that the job describes this run.",
      run.observed().step_s - run.step_s(factors)));
  return causes;
}

}  // namespace autotune
