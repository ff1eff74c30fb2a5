#include "model/step_end.h"

#include <algorithm>
#include <cmath>

#include "model/collective_time.h"
#include "model/kernel_time.h"

namespace autotune {
namespace {

// Megatron's default bucket, in parameters.
constexpr double kSmallestBucket = 40e6;
constexpr double kBucketPerRank = 1e6;

// For each parameter that it updates, the optimizer reads the gradient for the norm (4), scales it
// (8), reads four tensors and writes three in Adam (28), and casts the weight (6).
constexpr double kOptimizerTraffic = 46;
// Each rank also clears its whole gradient buffer, checks it and scales it.
constexpr double kGradientPasses = 4;
constexpr int kOptimizerKernels = 10;

}  // namespace

StepEnd step_end(const Problem& problem, const Layout& layout, const Placements& placements,
                 const StageState& state) {
  const Parameters& held = state.parameters;
  const double all = held.dense + held.padding + held.expert;
  const double weight_bytes = problem.activation_bytes() - (all > 0 ? held.fp8 / all : 0);
  const double bucket = std::max(kSmallestBucket, kBucketPerRank * layout.dp * layout.cp);
  const bool sharded = layout.zero_stage > 0;

  StepEnd end{.buckets = 0};
  const auto add = [&](double parameters, const Placement& group) {
    if (parameters == 0 || group.ranks == 1) return;
    const double buckets = layout.dp_overlap ? std::ceil(parameters / bucket) : 1;
    const auto time = [&](Collective collective, double bytes) {
      return buckets * collective_time(collective, parameters / buckets * bytes, group, problem);
    };
    end.buckets += buckets;
    end.reduce_s += time(sharded ? Collective::reduce_scatter : Collective::all_reduce,
                         problem.gradient_bytes());
    if (sharded) end.gather_s += time(Collective::all_gather, weight_bytes);
  };
  add(held.dense + held.padding, placements.dp_cp);
  add(held.expert, placements.edp);
  end.buckets = std::max(end.buckets, 1.0);

  if (state.shared_parameters > 0) {
    const Placement ends{2, placements.pp.domains() > 1 ? 1 : 2};
    end.shared_s = collective_time(
        Collective::all_reduce, state.shared_parameters * problem.gradient_bytes(), ends, problem);
  }
  const double traffic = optimized_parameters(problem, layout, held) * kOptimizerTraffic +
                         all * problem.gradient_bytes() * kGradientPasses;
  end.optimizer_s =
      stream_time(traffic, kOptimizerKernels, problem.cluster.gpu, problem.calibration);
  return end;
}

Seconds exposed(Seconds transfer_s, double buckets, Seconds window_s, const RunConstants& run) {
  return transfer_s - (1 - run.overlap_cost) * std::min(transfer_s * (1 - 1 / buckets), window_s);
}

}  // namespace autotune
