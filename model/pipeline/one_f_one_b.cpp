#include "model/pipeline/one_f_one_b.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace autotune {
namespace {

constexpr Seconds kNoWait = -std::numeric_limits<Seconds>::infinity();
constexpr int kWalkedRounds = 6;  // of pp micro-batches, before the steady state is extended
constexpr int kEarlierRounds = 4;

// Micro-batches go through the chunks in groups of pp; backward, the chunks are reversed.
Pass nth_pass(const Pipeline& pipeline, int n, bool backward) {
  const int run = n / pipeline.pp;
  const int chunk = run % pipeline.vpp;
  return {.backward = backward,
          .chunk = backward ? pipeline.vpp - 1 - chunk : chunk,
          .micro_batch = run / pipeline.vpp * pipeline.pp + n % pipeline.pp};
}

// The order has a closed form, so this walk builds no graph.
class Walker {
 public:
  void walk(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish);

  std::vector<Seconds> spare;  // for each stage

 private:
  struct Hop {
    Seconds work_s = 0;
    Seconds send_s = kNoWait;
  };

  // What a stage runs at each tick. Without work, it sends nothing that is waited for.
  struct Stage {
    Hop forward;
    Hop backward;
    Seconds input = kNoWait;  // when it arrives
    Seconds gradient = kNoWait;
  };

  void walk_plain(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish);
  void walk_interleaved(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish);
  void tick(std::span<Seconds> finish);

  std::vector<Seconds> gradients_;
  std::vector<Stage> stages_;
};

// In round n every stage runs forward pass n, and then the backward pass whose gradient the next
// stage made in the round before.
void Walker::walk_plain(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish) {
  const int pp = pipeline.pp;
  std::vector<Seconds>& gradient = gradients_;  // at each stage
  gradient.assign(pp, 0);
  for (int round = 0; round < pipeline.micro_batches + pp - 1; ++round) {
    Seconds input = 0;
    for (int stage = 0; stage < pp && round < pipeline.micro_batches; ++stage) {
      finish[stage] = std::max(finish[stage], input) + chunks[stage].forward_s;
      input = finish[stage] + chunks[stage].send_s;
    }
    const int warming_up = pp - 1 - round;  // stages
    const int end = std::min(pp, warming_up + pipeline.micro_batches);
    for (int stage = std::max(0, warming_up); stage < end; ++stage) {
      finish[stage] = std::max(finish[stage], gradient[stage]) + chunks[stage].backward_s;
      if (stage > 0) gradient[stage - 1] = finish[stage] + chunks[stage - 1].send_s;
    }
  }
}

// Every stage runs a forward pass and then a backward one. What they send is for the next tick.
void Walker::tick(std::span<Seconds> finish) {
  Seconds output = kNoWait;
  Seconds returned = kNoWait;
  Seconds* receiver = &returned;
  for (std::size_t index = 0; index < finish.size(); ++index) {
    Stage& stage = stages_[index];
    const Seconds turn = std::max(finish[index], stage.input) + stage.forward.work_s;
    const Seconds end = std::max(turn, stage.gradient) + stage.backward.work_s;
    finish[index] = end;
    stage.input = std::exchange(output, turn + stage.forward.send_s);
    *std::exchange(receiver, &stage.gradient) = end + stage.backward.send_s;
  }
  stages_.front().input = output;
  stages_.back().gradient = returned;
}

// The order of Megatron's interleaved passes is that of two trains of pp micro-batches, one on each
// stage. At every tick the forward train moves on one chunk, and then the backward one, which sets
// out when the first has reached the loss. After the last chunk a micro-batch gives its place to a
// new one, which waits for no input. Only the stage that a train's head reaches changes its chunk.
void Walker::walk_interleaved(const Pipeline& pipeline, ChunkTimes chunks,
                              std::span<Seconds> finish) {
  const int pp = pipeline.pp;
  const int count = pp * pipeline.vpp;
  const int length = pipeline.micro_batches * pipeline.vpp;
  stages_.assign(pp, {});
  int stage = 0;  // of the forward train's head, like `chunk`
  int chunk = 0;
  for (int place = 0; place < length + count + pp - 2; ++place) {
    const Hop forward{chunks[chunk].forward_s, chunk + 1 < count ? chunks[chunk].send_s : kNoWait};
    stages_[stage].forward = place < length ? forward : Hop{};
    stage = stage + 1 < pp ? stage + 1 : 0;
    chunk = chunk + 1 < count ? chunk + 1 : 0;
    // The backward train is count - 1 places behind, and meets the chunks in reverse.
    if (const int behind = place - (count - 1); behind >= 0) {
      const int back = count - 1 - chunk;
      const Hop backward{chunks[back].backward_s, back > 0 ? chunks[back - 1].send_s : kNoWait};
      stages_[pp - 1 - stage].backward = behind < length ? backward : Hop{};
    }
    tick(finish);
  }
}

void Walker::walk(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish) {
  std::fill(finish.begin(), finish.end(), 0.0);
  if (pipeline.vpp == 1) return walk_plain(pipeline, chunks, finish);
  walk_interleaved(pipeline, chunks, finish);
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

void OneFOneB::finish_times(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish,
                            std::any& storage) const {
  const int pp = pipeline.pp;
  if (pp == 1) return static_cast<void>(earliest_finish(pipeline, chunks, finish));
  auto& walker = kept_in<Walker>(storage);
  if (pipeline.micro_batches <= (kWalkedRounds + kEarlierRounds) * pp)
    return walker.walk(pipeline, chunks, finish);
  std::vector<Seconds>& other = walker.spare;
  other.resize(pp);
  walker.walk({pp, pipeline.vpp, kEarlierRounds * pp}, chunks, other);
  walker.walk({pp, pipeline.vpp, kWalkedRounds * pp}, chunks, finish);
  const Seconds each = (finish[0] - other[0]) / ((kWalkedRounds - kEarlierRounds) * pp);
  earliest_finish(pipeline, chunks, other);
  for (int stage = 0; stage < pp; ++stage) {
    finish[stage] = std::max(other[stage],
                             finish[stage] + each * (pipeline.micro_batches - kWalkedRounds * pp));
  }
}

}  // namespace autotune
