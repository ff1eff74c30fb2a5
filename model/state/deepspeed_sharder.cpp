// DeepSpeed's ZeRO: buckets of gradients, and at stage 3 a cache of gathered weights.

#include <cmath>

#include "model/state/offload.h"
#include "model/state/sharder.h"

namespace autotune {
namespace {

// Its defaults, in parameters. Tensors under its persistence threshold of 1e5 (norms, biases) are
// never sharded, and too few to count.
constexpr double kGradientBucket = 5e8;
constexpr double kPrefetchBucket = 5e7;
constexpr double kReuseDistance = 1e9;  // a weight that is needed again within it stays gathered
constexpr double kSubGroup = 1e9;       // that stage 3's optimizer updates at a time

// A call takes whole matrices, until they fill its bucket.
void split_into_calls(Transfer& transfer, double bucket_bytes, double matrices) {
  transfer.calls =
      std::clamp(std::ceil(transfer.bytes / bucket_bytes), 1.0, std::max(1.0, matrices));
  transfer.bytes /= transfer.calls;
}

// Only ZeRO's optimizer reduces from hooks. The pipeline engine switches them off, and stage 1 has
// another optimizer for fp32 gradients of bf16 weights.
bool reduces_from_hooks(const Sharding& sharding) {
  const Layout& layout = sharding.layout;
  const bool widens = sharding.problem.training.precision == Precision::bf16 &&
                      sharding.gradient_bytes == kFp32Bytes && !offloads_optimizer(layout.offload);
  return layout.dp_overlap && layout.pp == 1 && layout.zero_stage >= (widens ? 2 : 1);
}

struct DeepSpeedSharder : Sharder {
  // Stage 2 all-reduces a bucket, and each rank keeps its own part.
  DeepSpeedSharder()
      : Sharder({.last_zero_stage = 3,
                 .without_pipeline =
                     "= {} cannot run in DeepSpeed's pipeline of pp = {}; use 1, or pp 1",
                 .splits_sharded_experts = false,
                 .scatters_from = 3,
                 .runs_ddp = false,
                 .gradient_bucket = kGradientBucket,
                 .offloads_optimizer_from = 1,
                 .offloads_weights_from = 3,
                 .offloads_gradients_from = 2,
                 .searched_zero_stages = {1, 2, 3}}) {}

  // Gradients fill a bucket, which is copied to be reduced. Stages 1 and 2 overlap by filling a
  // second. At stage 3 the last prefetch starts just under the limit.
  [[nodiscard]] double buffers(const Sharding& sharding, const Gatherable& stage,
                               const Gatherable& trained) const override {
    const Layout& layout = sharding.layout;
    if (layout.zero_stage < 2 && !reduces_from_hooks(sharding)) return 0;
    const double element = sharding.problem.activation_bytes();
    const double copy = std::min(trained.all, kGradientBucket);
    if (layout.zero_stage < 3)
      return ((layout.dp_overlap ? 2 : 1) * kGradientBucket + copy) * element;
    const double most =
        std::max(sharding.table(stage), kLiveParameters + std::max(stage.matrix, kPrefetchBucket));
    const double live = layout.reshard_after_forward ? std::min(stage.all, most) : stage.all;
    return (kGradientBucket + copy + live) * element;
  }

  [[nodiscard]] double optimizer_transient(const Sharding& sharding,
                                           const Parameters& held) const override {
    const int zero_stage = sharding.layout.zero_stage;
    const double gradient = sharding.gradient_bytes;
    const double optimized = sharding.optimized(held);
    // Without hooks, it copies one bucket at a time once the last pass has ended.
    const double copy = std::min(held.all(), kGradientBucket);
    if (gradient == kFp32Bytes) return zero_stage < 2 ? copy * gradient : 0;
    if (zero_stage != 1)
      return (zero_stage == 3 ? std::min(optimized, kSubGroup) : optimized) * kFp32Bytes;
    // By then it has freed the other shards' gradients. Before, it may still have to reduce them.
    const double freed = (held.all() - optimized) * gradient;
    return std::max(optimized * kFp32Bytes - freed,
                    reduces_from_hooks(sharding) ? 0 : (kGradientBucket + copy) * gradient);
  }

  [[nodiscard]] bool narrows_master(const Layout& /*layout*/) const override { return true; }

  // Its buckets are as wide as the weights, whatever the gradients accumulate in.
  [[nodiscard]] double reduced_bytes(const Sharding& sharding) const override {
    return sharding.layout.zero_stage >= 2 ? sharding.problem.activation_bytes()
                                           : sharding.gradient_bytes;
  }

  [[nodiscard]] Reducer reducer(const Sharding& sharding,
                                const Trained& /*trained*/) const override {
    return {kGradientBucket, reduces_from_hooks(sharding)};
  }

  // Stage 3 knows no layers. It fetches one matrix after another, as far ahead as its limit on
  // gathered weights allows. Without resharding, the limits are lifted.
  [[nodiscard]] UnitTransfers fetch(const Sharding& sharding, const Parameters& unit,
                                    const StateTransfers& whole) const override {
    UnitTransfers calls{whole};
    if (sharding.layout.zero_stage < 3) return calls;
    const double element = sharding.problem.activation_bytes();
    for (Transfer& gather : calls.shards.gathers)
      split_into_calls(gather, kPrefetchBucket * element, unit.linears.count);
    for (Transfer& reduction : calls.shards.reductions)
      split_into_calls(reduction, kGradientBucket * element, unit.linears.count);
    const double parameters = unit.all() + unit.frozen.count;
    if (!sharding.layout.reshard_after_forward || parameters == 0) return calls;

    calls.waited = unit.linears.oversized / parameters;
    // A layer beyond the reuse distance loses its first matrices before the backward pass returns
    // to them. It never loses the last.
    const double lost = std::max(0.0, parameters / kReuseDistance - 1);
    calls.regathers.gathers = calls.shards.gathers;
    for (Transfer& gather : calls.regathers.gathers)
      gather.calls = std::min(std::round(lost * gather.calls), gather.calls - 1);
    return calls;
  }

  // It also accumulates 16-bit gradients there, and below stage 3 stages the new weights.
  [[nodiscard]] double host_staging_bytes(const Sharding& sharding) const override {
    return sharding.problem.activation_bytes() *
           (sharding.layout.zero_stage < 3 && sharding.accumulates ? 2 : 1);
  }

  // It fetches the running sum of the gradients to add to it, and sends the last in fp32.
  [[nodiscard]] ShardingHostWork host_work(const Sharding& sharding, double optimized,
                                           double frozen_bytes) const override {
    const Cluster& cluster = sharding.problem.cluster;
    const double narrow = optimized * sharding.problem.activation_bytes();
    const bool fetches = offloads_parameters(sharding.layout.offload);
    const bool sums = sharding.accumulates || sharding.layout.zero_stage == 3;
    return {fetches ? host_link_time(narrow + frozen_bytes, cluster) : 0,
            sums ? host_link_time(2 * narrow, cluster) : 0,
            host_link_time(optimized * kFp32Bytes + (fetches ? 0 : narrow), cluster) +
                host_adam_time(optimized, cluster)};
  }
};

}  // namespace

const Sharder& deepspeed_sharder() {
  static const DeepSpeedSharder sharder;
  return sharder;
}

}  // namespace autotune
