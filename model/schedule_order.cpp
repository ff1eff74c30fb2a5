#include "model/schedule_order.h"

#include <algorithm>

namespace autotune {
namespace {

// Micro-batches go through the chunks in groups of pp; backward, the chunks are reversed.
StagePass nth_pass(const Pipeline& pipeline, int n, bool backward) {
  const int run = n / pipeline.pp;
  const int chunk = run % pipeline.vpp;
  return {.backward = backward,
          .chunk = backward ? pipeline.vpp - 1 - chunk : chunk,
          .micro_batch = run / pipeline.vpp * pipeline.pp + n % pipeline.pp};
}

}  // namespace

int warmup_passes(const Pipeline& pipeline, int stage) {
  const int later_stages = pipeline.pp - 1 - stage;
  const int wanted =
      pipeline.vpp == 1 ? later_stages : 2 * later_stages + (pipeline.vpp - 1) * pipeline.pp;
  return static_cast<int>(std::min<long long>(wanted, 1LL * pipeline.micro_batches * pipeline.vpp));
}

std::vector<StagePass> stage_order(const Pipeline& pipeline, int stage) {
  const int passes = pipeline.micro_batches * pipeline.vpp;
  const int warmup = warmup_passes(pipeline, stage);
  std::vector<StagePass> order;
  order.reserve(2 * static_cast<std::size_t>(passes));
  for (int n = 0; n < passes + warmup; ++n) {
    if (n < passes) order.push_back(nth_pass(pipeline, n, false));
    if (n >= warmup) order.push_back(nth_pass(pipeline, n - warmup, true));
  }
  return order;
}

}  // namespace autotune
