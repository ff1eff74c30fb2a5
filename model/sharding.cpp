#include "model/sharding.h"

#include <algorithm>
#include <cmath>

#include "model/collective_time.h"

namespace autotune {
namespace {

constexpr double kAdamMomentBytes = 8;

// DeepSpeed's defaults, in parameters. Those under its persistence threshold of 1e5 (norms, biases)
// are never sharded, and too few to count.
constexpr double kReduceBucket = 5e8;
constexpr double kPrefetchBucket = 5e7;
constexpr double kLiveParameters =
    1e9;                           // kept gathered because the backward pass will soon need them
constexpr double kSubGroup = 1e9;  // that ZeRO-3's optimizer updates at a time

// The first `ranks` of a group.
Placement within(const Placement& group, int ranks) {
  return {ranks, std::min(ranks, group.local)};
}

// Every `stride`-th rank of a group.
Placement across(const Placement& group, int stride) {
  return {group.ranks / stride, std::max(1, group.local / stride)};
}

}  // namespace

Sharding::Sharding(const Problem& problem, const Layout& layout)
    : problem_(problem),
      sharder_(problem.traits().sharder),
      stage_(layout.zero_stage),
      reshards_(layout.reshard_after_forward),
      overlaps_(layout.dp_overlap) {
  const int ranks = layout.dp * layout.cp;
  dense_shards_ = stage_ == 0 ? 1 : layout.shard_size == 0 ? ranks : layout.shard_size;
  expert_shards_ = stage_ == 0 ? 1 : std::max(1, edp_of(layout) / (ranks / dense_shards_));
}

bool Sharding::gathers_forward() const {
  return stage_ == 3 || (stage_ == 2 && sharder_ == Sharder::fsdp);
}

double Sharding::optimized(const Parameters& held) const {
  return (held.dense + held.padding) / dense_shards_ + held.expert / expert_shards_;
}

State Sharding::state(const Parameters& held) const {
  const double element = problem_.activation_bytes();
  const double shard = optimized(held);
  if (stage_ >= 2 && sharder_ == Sharder::fsdp) {
    return {shard * kFp32Bytes, shard * kFp32Bytes, shard * kAdamMomentBytes};
  }
  const double master = element < kFp32Bytes ? kFp32Bytes : 0;
  State state{(stage_ == 3 ? shard : held.all()) * element,
              (stage_ >= 2 ? shard : held.all()) * problem_.gradient_bytes(),
              shard * (master + kAdamMomentBytes)};
  // fp8 weights are held in both orientations: in place of the bf16 ones if the optimizer gathers
  // them so, and otherwise beside them.
  if (stage_ == 0) state.weights += 2 * held.fp8;
  if (stage_ < 2 && problem_.traits().keeps_narrow_gradients &&
      problem_.gradient_bytes() > element) {
    state.gradients += held.all() * element;
  }
  return state;
}

double Sharding::buffers(const Gatherable& stage) const {
  if (stage_ < 2) return 0;
  const double element = problem_.activation_bytes();
  const double gradient = problem_.gradient_bytes();
  if (sharder_ == Sharder::deepspeed) {
    const double buckets = (overlaps_ ? 2 : 1) * std::min(stage.all, kReduceBucket) * gradient;
    const double live = reshards_
                            ? std::min(stage.all, kLiveParameters + kPrefetchBucket + stage.layer)
                            : stage.all;
    return buckets + (stage_ == 3 ? live * element : 0);
  }
  // The running layer and the next are gathered, and the outer ones stay so. One layer's gradients
  // are being made while the last one's are reduced.
  const double gathered = !gathers_forward()   ? 0
                          : gathers_backward() ? std::min(stage.all, stage.outer + 2 * stage.layer)
                                               : stage.all;
  const double made = sharder_ == Sharder::fsdp ? element : gradient;
  return gathered * element + (stage.outer + stage.layer) * made + stage.layer * gradient;
}

// Adam reads an fp32 copy of 16-bit gradients.
double Sharding::optimizer_transient(const Parameters& held) const {
  if (problem_.gradient_bytes() == kFp32Bytes || (stage_ >= 2 && sharder_ == Sharder::fsdp))
    return 0;
  const bool in_groups = stage_ == 3 && sharder_ == Sharder::deepspeed;
  return (in_groups ? std::min(optimized(held), kSubGroup) : optimized(held)) * kFp32Bytes;
}

Traffic Sharding::shard_traffic(const Parameters& held, const Placements& placements,
                                double bucket) const {
  Traffic traffic;
  const auto add = [&](double parameters, const Placement& group) {
    if (parameters == 0 || group.ranks == 1) return;
    const double calls = std::max(1.0, std::ceil(parameters / bucket));
    const double weight_bytes = problem_.activation_bytes() - held.fp8 / held.all();
    traffic.calls += calls;
    traffic.gather_s += calls * collective_time(Collective::all_gather,
                                                parameters / calls * weight_bytes, group, problem_);
    traffic.reduce_s +=
        calls * collective_time(stage_ >= 2 || problem_.traits().scatters_gradients
                                    ? Collective::reduce_scatter
                                    : Collective::all_reduce,
                                parameters / calls * problem_.gradient_bytes(), group, problem_);
  };
  add(held.dense + held.padding, within(placements.dp_cp, dense_shards_));
  add(held.expert, within(placements.edp, expert_shards_));
  return traffic;
}

Traffic Sharding::replica_traffic(const Parameters& held, const Placements& placements,
                                  double bucket) const {
  Traffic traffic;
  const auto add = [&](double parameters, const Placement& group, int shards) {
    if (parameters == 0 || group.ranks == shards) return;
    const double calls = std::max(1.0, std::ceil(parameters / bucket));
    traffic.calls += calls;
    traffic.reduce_s +=
        calls * collective_time(Collective::all_reduce,
                                parameters / shards / calls * problem_.gradient_bytes(),
                                across(group, shards), problem_);
  };
  add(held.dense + held.padding, placements.dp_cp, dense_shards_);
  add(held.expert, placements.edp, expert_shards_);
  return traffic;
}

}  // namespace autotune
