#include "model/reducer.h"

#include <algorithm>
#include <cmath>

#include "model/offload.h"

namespace autotune {
namespace {

// Megatron's default bucket, in parameters.
constexpr double kSmallestBucket = 40e6;
constexpr double kBucketPerRank = 1e6;

// Only ZeRO's optimizer reduces from hooks. The pipeline engine switches them off, and stage 1 has
// another optimizer for fp32 gradients of bf16 weights.
bool deepspeed_hooks(const Problem& problem, const Layout& layout) {
  const bool widens = problem.training.precision == Precision::bf16 &&
                      problem.gradient_bytes() == kFp32Bytes && !offloads_optimizer(layout.offload);
  return layout.pp == 1 && layout.zero_stage >= (widens ? 2 : 1);
}

}  // namespace

Reducer reducer_of(const Problem& problem, const Layout& layout, const StageState& state) {
  const Sharder sharder = problem.traits().sharder;
  if (sharder == Sharder::deepspeed)
    return {kDeepSpeedBucket, layout.dp_overlap && deepspeed_hooks(problem, layout)};
  if (!layout.dp_overlap) return {state.parameters.all()};
  if (sharder == Sharder::megatron)
    return {std::max(kSmallestBucket, kBucketPerRank * layout.dp * layout.cp), true, true};
  if (state.ddp_buckets > 0) return {std::ceil(state.parameters.all() / state.ddp_buckets), true};
  // FSDP makes a call for each unit.
  return {state.layer_parameters > 0 ? state.layer_parameters : state.parameters.all(), true, true};
}

}  // namespace autotune
