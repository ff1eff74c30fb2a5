#include "model/step/step_end.h"

#include <algorithm>
#include <cmath>

#include "model/hardware/collective_time.h"
#include "model/hardware/kernel_time.h"
#include "model/state/offload.h"
#include "model/state/sharder.h"
#include "model/state/state_time.h"

namespace autotune {
namespace {

// For each parameter that it updates, the optimizer reads the gradient for the norm (4), scales it
// (8), reads it and the weight and writes the weight in Adam (12), and casts the weight (6). It
// also reads and writes the moments.
constexpr double kOptimizerTraffic = 30;
// Each rank also clears its whole gradient buffer, checks it and scales it.
constexpr double kGradientPasses = 4;
constexpr double kBucketPasses = 4;  // DDP copies each gradient into its bucket, and back
constexpr int kOptimizerKernels = 10;

Reducer reducer_of(const Sharding& sharding, const StageState& state) {
  const Parameters& held = state.parameters;
  const double tensor = held.all() / std::max(1.0, held.linears.count);
  return sharding.sharder.reducer(sharding,
                                  {held.all(), state.layer_parameters, state.ddp_buckets, tensor});
}

Seconds optimizer_time(const Sharding& sharding, const StageState& state) {
  const Problem& problem = sharding.problem;
  const Layout& layout = sharding.layout;
  const Parameters& held = state.parameters;
  const double update =
      offloads_optimizer(layout.offload)
          ? 0
          : sharding.optimized(held) * kOptimizerTraffic + 2 * sharding.moment_bytes(held);
  const double passes = kGradientPasses * state.model.gradients +
                        (state.ddp_buckets > 0 ? kBucketPasses * sharding.trained_bytes(held) : 0);
  const Device& gpu = problem.cluster.gpu;
  const Seconds streams_s =
      stream_time(update, kOptimizerKernels, gpu, problem.calibration, StreamKernel::adam) +
      stream_time(passes, 0, gpu, problem.calibration);
  const double slowdown = problem.table ? problem.table->optimizer.slowdown({1.0 * layout.tp}) : 1;
  return slowdown * streams_s + sharding.orthogonalization(held);
}

}  // namespace

EndTransfers end_transfers(const Problem& problem, const Layout& layout,
                           const Placements& placements, const StageState& state) {
  const Parameters& held = state.parameters;
  const Sharding sharding(problem, layout);
  const Reducer reducer = reducer_of(sharding, state);
  const double bucket = reducer.bucket;
  EndTransfers end{.replicas = sharding.replica_traffic(held, placements, bucket)};
  if (!sharding.gathers_forward()) end.shards = sharding.shard_traffic(held, placements, bucket);
  if (reducer.gather_bucket > 0) {
    // Of weights that the passes gather, the step's end renews only those that are never freed.
    const Parameters renewed =
        sharding.gathers_forward()
            ? Parameters{.dense = std::min(held.linears.persistent, held.all())}
            : held;
    end.shards.gathers = sharding.shard_traffic(renewed, placements, reducer.gather_bucket).gathers;
  }
  if (sharding.reduces_backward()) end.shards.reductions = {};
  if (state.shared_parameters > 0) {
    end.shared = {Collective::all_reduce,
                  state.shared_parameters * problem.gradient_bytes(),
                  Party::embedding,
                  {2, placements.pp.domains() > 1 ? 1 : 2}};
  }
  return end;
}

StepEnd step_end(const Problem& problem, const Layout& layout, const Placements& placements,
                 const StageState& state) {
  const Parameters& held = state.parameters;
  const Sharding sharding(problem, layout);
  const EndTransfers transfers = end_transfers(problem, layout, placements, state);
  const Reducer reducer = reducer_of(sharding, state);
  StepEnd end{
      .reduce_s = state_time(transfers.shards.reductions, problem, reducer.hides_reduction) +
                  state_time(transfers.replicas.reductions, problem, reducer.hides_reduction),
      .gather_s = state_time(transfers.shards.gathers, problem, reducer.hides_gather),
      .shared_s = transfer_time(transfers.shared, problem)};
  double buckets = std::max({transfers.shards.buckets, transfers.replicas.buckets, 1.0});
  // A bucket holds whole tensors, and the embedding is the last to get its gradient.
  if (held.embedding > 0) buckets = std::min(buckets, held.all() / held.embedding);
  if (reducer.hides_reduction) end.reduce_hideable = 1 - 1 / buckets;
  if (reducer.hides_gather) end.gather_hideable = 1 - 1 / buckets;
  end.optimizer_s = optimizer_time(sharding, state);
  end.offload_s = sharding.host_work(held).step_s;
  return end;
}

StepEnd least_step_end(const Problem& problem, const Layout& layout, const Placements& placements,
                       const StageState& state) {
  const Sharding sharding(problem, layout);
  const EndTransfers transfers = end_transfers(problem, layout, placements, state);
  const Reducer reducer = reducer_of(sharding, state);
  // A stage's share of weights that travel quantised may be larger than the whole's.
  const double narrowing = state.parameters.fp8 > 0 ? element_bytes(problem.training.precision) /
                                                          problem.activation_bytes()
                                                    : 1;
  return {.reduce_s = busy_time(transfers.shards.reductions, problem) +
                      busy_time(transfers.replicas.reductions, problem),
          .gather_s = narrowing * busy_time(transfers.shards.gathers, problem),
          .optimizer_s = optimizer_time(sharding, state),
          .offload_s = sharding.host_work(state.parameters).step_s,
          .reduce_hideable = reducer.hides_reduction ? 1.0 : 0.0,
          .gather_hideable = reducer.hides_gather ? 1.0 : 0.0};
}

Seconds exposed(Seconds transfer_s, double hideable, Seconds window_s, const RunConstants& run) {
  return (1 - hideable) * transfer_s + exposed(hideable * transfer_s, window_s, run.overlap_cost);
}

}  // namespace autotune
