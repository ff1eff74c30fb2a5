#include "model/reducer.h"

#include <algorithm>
#include <cmath>

namespace autotune {
namespace {

// Megatron's default bucket, in parameters.
constexpr double kSmallestBucket = 40e6;
constexpr double kBucketPerRank = 1e6;

}  // namespace

Reducer reducer_of(const Problem& problem, const Layout& layout, const StageState& state) {
  const Sharder sharder = problem.traits().sharder;
  if (sharder == Sharder::deepspeed)
    return {kDeepSpeedBucket, Sharding(problem, layout).deepspeed_overlaps()};
  if (!layout.dp_overlap) return {state.parameters.all()};
  if (sharder == Sharder::megatron)
    return {std::max(kSmallestBucket, kBucketPerRank * layout.dp * layout.cp), true, true};
  if (state.ddp_buckets > 0) return {std::ceil(state.parameters.all() / state.ddp_buckets), true};
  // FSDP makes a call for each unit.
  return {state.layer_parameters > 0 ? state.layer_parameters : state.parameters.all(), true, true};
}

}  // namespace autotune
