#include "profiler/measure/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace autotune {
namespace {

constexpr double kMostCalls = 128;  // of a few kernels each, which a stream must queue at once
constexpr int kLeastSamples = 3;
constexpr int kUsualSamples = 20;
constexpr int kMostSamples = 100;
constexpr double kWarmShare = 1.0 / 3;
constexpr double kSteadyDrift = 0.01;
constexpr int kWindowsOfWarmUp = 5;

// The first call loads the kernel, so the second is the one that sizes a batch.
int calls_in(const Stopwatch& stopwatch, Seconds batch_s) {
  stopwatch(1);
  return static_cast<int>(std::clamp(batch_s / stopwatch(1), 1.0, kMostCalls));
}

std::vector<Seconds> run_for(const Stopwatch& stopwatch, int calls, Seconds total_s, int least) {
  std::vector<Seconds> samples;
  while (std::ssize(samples) < least || (total_s > 0 && std::ssize(samples) < kMostSamples)) {
    const Seconds batch_s = stopwatch(calls);
    samples.push_back(batch_s / calls);
    total_s -= batch_s;
  }
  return samples;
}

Seconds quantile(const std::vector<Seconds>& sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  return std::lerp(sorted[static_cast<std::size_t>(place)],
                   sorted[static_cast<std::size_t>(std::ceil(place))], place - std::floor(place));
}

}  // namespace

Statistics summarize(std::vector<Seconds> samples) {
  std::sort(samples.begin(), samples.end());
  const Seconds median = quantile(samples, 0.5);
  const Seconds sum = std::accumulate(samples.begin(), samples.end(), 0.0);
  return {.median_s = median,
          .mean_s = sum / static_cast<double>(samples.size()),
          .min_s = samples.front(),
          .max_s = samples.back(),
          .spread = (quantile(samples, 0.75) - quantile(samples, 0.25)) / median};
}

Statistics sample(const Stopwatch& stopwatch, Seconds budget_s) {
  const Seconds measured_s = (1 - kWarmShare) * budget_s;
  const int calls = calls_in(stopwatch, measured_s / kUsualSamples);
  run_for(stopwatch, calls, kWarmShare * budget_s, 0);
  return summarize(run_for(stopwatch, calls, measured_s, kLeastSamples));
}

void reach_sustained_clocks(const Stopwatch& stopwatch, Seconds least_s) {
  const Seconds window_s = least_s / kWindowsOfWarmUp;
  const int calls = calls_in(stopwatch, window_s / kUsualSamples);
  Seconds before = 0;
  for (int window = 1; window <= 4 * kWindowsOfWarmUp; ++window) {
    const Seconds now = summarize(run_for(stopwatch, calls, window_s, 1)).median_s;
    if (window >= kWindowsOfWarmUp && std::abs(now - before) < kSteadyDrift * now) return;
    before = now;
  }
}

}  // namespace autotune
