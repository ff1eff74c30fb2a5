#include "model/pipeline/one_f_one_b.h"

#include <algorithm>
#include <limits>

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
    Seconds send_s = 0;
    int stage = 0;
  };

  // pp micro-batches that follow each other through the chunks, in one direction.
  struct Train {
    std::vector<Hop> hops;          // one lap, and its first pp again
    std::vector<Seconds> arrivals;  // of each micro-batch at its next chunk

    void advance(int tick, int length, std::span<Seconds> finish);
  };

  void walk_plain(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish);
  void walk_interleaved(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish);

  Train forward_;
  Train backward_;
};

// In round n every stage runs forward pass n, and then the backward pass whose gradient the next
// stage made in the round before.
void Walker::walk_plain(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish) {
  const int pp = pipeline.pp;
  std::vector<Seconds>& gradient = backward_.arrivals;  // at each stage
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

// The head of the train is at place `tick` of its `length`, which is a whole number of laps.
void Walker::Train::advance(int tick, int length, std::span<Seconds> finish) {
  const int pp = static_cast<int>(finish.size());
  const int first = std::max(0, tick - pp + 1);
  const int last = std::min(tick, length - 1);
  std::size_t index = first % (hops.size() - pp);
  for (int place = first; place <= last; ++place) {
    const Hop& hop = hops[index++];
    Seconds& arrival = arrivals[tick - place];
    const Seconds end = std::max(finish[hop.stage], arrival) + hop.work_s;
    finish[hop.stage] = end;
    arrival = end + hop.send_s;
  }
}

// The order of Megatron's interleaved passes is that of two trains of pp micro-batches, one on each
// stage. At every tick the forward train moves on one chunk, and then the backward one, which sets
// out when the first has reached the loss. After the last chunk a micro-batch gives its place to a
// new one, which waits for no input.
void Walker::walk_interleaved(const Pipeline& pipeline, ChunkTimes chunks,
                              std::span<Seconds> finish) {
  const int pp = pipeline.pp;
  const int count = pp * pipeline.vpp;
  forward_.hops.resize(count + pp);
  backward_.hops.resize(count + pp);
  for (int i = 0; i < count; ++i) {
    forward_.hops[i] = {chunks[i].forward_s, i + 1 < count ? chunks[i].send_s : kNoWait, i % pp};
    backward_.hops[count - 1 - i] = {chunks[i].backward_s, i > 0 ? chunks[i - 1].send_s : kNoWait,
                                     i % pp};
  }
  for (Train* train : {&forward_, &backward_}) {
    std::copy_n(train->hops.begin(), pp, train->hops.begin() + count);
    train->arrivals.assign(pp, 0);
  }
  const int length = pipeline.micro_batches * pipeline.vpp;
  for (int tick = 0; tick < length + count + pp - 2; ++tick) {
    forward_.advance(tick, length, finish);
    backward_.advance(tick - (count - 1), length, finish);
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
