#include "search/tuning/time_factors.h"

#include <algorithm>
#include <array>

#include "model/hardware/factors.h"

namespace autotune {
namespace {

// Round figures, chosen with benchmarks/replay_sweeps.py in view. Large kernels come from
// benchmarks of the same GPU, and are known best; fixed costs and the network are the user's own.
constexpr auto kTimePriors = std::to_array<FactorPrior>({
    {"everything", 0.05},
    {"gemm", 0.1},
    {"small_gemm", 2},
    {"attention", 0.1},
    {"elementwise", 0.2},
    {"launch", 0.1},
    {"launch_gaps", 2},
    {"micro_batch", 2},
    {"step", 0.5},
    {"scale_up", 0.2},
    {"all_reduce", 0.3},
    {"network", 0.3},
    {"network_latency", 1},
    {kAcrossNodesFactor, 0.3},
    {kDataParallelFactor, 1},
    {kBubbleFactor, 1},
    {"overlap", 0.5},
    {"straggling", 0.5},
    {"allocator", 1},
});

constexpr double kRunNoise = 0.015;  // of one run, about what the best factors predict
// Of the variance behind step_s_range: the share that comes from a layout unlike those that ran.
constexpr double kLastingDoubt = 0.5;

bool is_of_network(std::string_view name) {
  return name.starts_with("network") || name == kAcrossNodesFactor || name == kDataParallelFactor;
}

// The variances of some predictions, before the runs and after them.
struct Doubt {
  double before = 0;
  double after = 0;

  void narrow(std::string_view name, Factors& factors) const {
    if (before == 0) return;
    const double left = std::sqrt(kLastingDoubt + (1 - kLastingDoubt) * after / before);
    factors[std::string(name)] = std::min(factor_of(factors, name), left);
  }
};

}  // namespace

std::span<const FactorPrior> time_priors() { return kTimePriors; }

std::vector<double> time_sensitivities(Forecaster& run, const Factors& factors) {
  return sensitivities([&run](const Factors& each) { return run.step_s(each); }, kTimePriors,
                       factors);
}

Factors fit_time_factors(std::span<Forecaster* const> runs, const Factors& start) {
  std::vector<MeasuredFigure> figures;
  for (Forecaster* run : runs) {
    figures.push_back({[run](const Factors& factors) { return run->step_s(factors); },
                       run->observed().step_s, kRunNoise});
  }
  return fit_factors(kTimePriors, figures, start);
}

Factors narrow_ranges(std::span<Forecaster* const> runs, Factors fitted) {
  const Gaussian before = prior_of(kTimePriors);
  Gaussian after = before;
  std::vector<std::vector<double>> slopes;
  std::vector<double> errors;
  for (Forecaster* run : runs) {
    slopes.push_back(time_sensitivities(*run, fitted));
    errors.push_back(std::log(run->observed().step_s / run->step_s(fitted)));
    after.observe(slopes.back(), 0, heavy_tailed_variance(kRunNoise, errors.back()));
  }
  Doubt dense;
  Doubt moe;
  Doubt network;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    Doubt& doubt = runs[i]->problem().model.experts > 0 ? moe : dense;
    doubt.before += before.variance_of(slopes[i]);
    doubt.after += after.variance_of(slopes[i]) + errors[i] * errors[i];
    for (std::size_t j = 0; j < kTimePriors.size(); ++j) {
      if (!is_of_network(kTimePriors[j].name)) slopes[i][j] = 0;
    }
    network.before += before.variance_of(slopes[i]);
    network.after += after.variance_of(slopes[i]);
  }
  dense.narrow("dense_range", fitted);
  moe.narrow("moe_range", fitted);
  network.narrow("network_range", fitted);
  return fitted;
}

}  // namespace autotune
