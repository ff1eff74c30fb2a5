#include "model/pipeline/one_f_one_b.h"

#include <algorithm>

namespace autotune {
namespace {

// Micro-batches go through the chunks in groups of pp; backward, the chunks are reversed.
Pass nth_pass(const Pipeline& pipeline, int n, bool backward) {
  const int run = n / pipeline.pp;
  const int chunk = run % pipeline.vpp;
  return {.backward = backward,
          .chunk = backward ? pipeline.vpp - 1 - chunk : chunk,
          .micro_batch = run / pipeline.vpp * pipeline.pp + n % pipeline.pp};
}

}  // namespace

const Schedule& one_f_one_b() {
  static const OneFOneB schedule;
  return schedule;
}

int OneFOneB::warmup_passes(const Pipeline& pipeline, int stage) const {
  const int later_stages = pipeline.pp - 1 - stage;
  const int wanted =
      pipeline.vpp == 1 ? later_stages : 2 * later_stages + (pipeline.vpp - 1) * pipeline.pp;
  return static_cast<int>(std::min<long long>(wanted, 1LL * pipeline.micro_batches * pipeline.vpp));
}

std::vector<Pass> OneFOneB::order(const Pipeline& pipeline, int stage) const {
  const int passes = pipeline.micro_batches * pipeline.vpp;
  const int warmup = warmup_passes(pipeline, stage);
  std::vector<Pass> order;
  order.reserve(2 * static_cast<std::size_t>(passes));
  for (int n = 0; n < passes + warmup; ++n) {
    if (n < passes) order.push_back(nth_pass(pipeline, n, false));
    if (n >= warmup) order.push_back(nth_pass(pipeline, n - warmup, true));
  }
  return order;
}

// A stage waits for the first micro-batch, works without a pause, and sends the last gradient back.
int OneFOneB::earliest_finish(const Pipeline& pipeline, ChunkTimes chunks,
                              std::span<Seconds> finish) const {
  Seconds start = 0;
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    Seconds work = 0;
    for (std::size_t chunk = stage; chunk < chunks.size(); chunk += pipeline.pp)
      work += chunks[chunk].forward_s + chunks[chunk].backward_s;
    finish[stage] = start + pipeline.micro_batches * work;
    start += chunks[stage].forward_s + chunks[stage].send_s;
  }
  int decisive = pipeline.pp - 1;
  for (int stage = pipeline.pp - 2; stage >= 0; --stage) {
    const Seconds returned = finish[stage + 1] + chunks[stage].send_s + chunks[stage].backward_s;
    if (finish[stage] > returned) decisive = stage;
    finish[stage] = std::max(finish[stage], returned);
  }
  return decisive;
}

}  // namespace autotune
