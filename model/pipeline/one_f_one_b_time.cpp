// When 1F1B's stages end. Its order has a closed form, so these walks build no graph.

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "model/pipeline/one_f_one_b.h"

namespace autotune {
namespace {

constexpr Seconds kNoWait = -std::numeric_limits<Seconds>::infinity();
constexpr int kWalkedRounds = 6;  // of pp micro-batches, before the steady state is extended
constexpr int kEarlierRounds = 4;
constexpr int kMostRounds = kWalkedRounds + kEarlierRounds;
constexpr double kSteady = 1e-13;  // two growths that differ by this share of a time are the same

// A pass, and the send after it. Without work, it sends nothing that is waited for.
struct Hop {
  Seconds work_s = 0;
  Seconds send_s = kNoWait;
};

struct Station {  // a stage, at one tick
  Hop forward;
  Hop backward;
  Seconds free = 0;         // when it has ended its last pass
  Seconds input = kNoWait;  // when that arrives
  Seconds gradient = kNoWait;

  [[nodiscard]] std::array<Seconds, 3> ready() const {
    return {free, std::max(free, input), std::max(free, gradient)};
  }
};

struct Scratch {
  std::vector<Seconds> gradients;
  std::vector<Seconds> other;
  std::vector<Hop> hops;
  std::vector<Station> stations;
};

// In round n every stage runs forward pass n, and then the backward pass whose gradient the next
// stage made in the round before.
void walk_plain(int micro_batches, ChunkTimes chunks, std::span<Seconds> finish,
                std::vector<Seconds>& gradient) {
  const int pp = static_cast<int>(finish.size());
  std::ranges::fill(finish, 0.0);
  gradient.assign(pp, 0);
  for (int round = 0; round < micro_batches + pp - 1; ++round) {
    Seconds input = 0;
    for (int stage = 0; stage < pp && round < micro_batches; ++stage) {
      finish[stage] = std::max(finish[stage], input) + chunks[stage].forward_s;
      input = finish[stage] + chunks[stage].send_s;
    }
    const int warming_up = pp - 1 - round;  // stages
    const int end = std::min(pp, warming_up + micro_batches);
    for (int stage = std::max(0, warming_up); stage < end; ++stage) {
      finish[stage] = std::max(finish[stage], gradient[stage]) + chunks[stage].backward_s;
      if (stage > 0) gradient[stage - 1] = finish[stage] + chunks[stage - 1].send_s;
    }
  }
}

// Every stage runs a backward pass and then a forward one. What they send is for the next tick.
[[gnu::always_inline]] inline void tick(auto& stations) {
  const std::size_t pp = stations.size();
  Seconds output = kNoWait;
  Seconds returned = kNoWait;
#pragma GCC unroll 4
  for (std::size_t stage = 0; stage < pp; ++stage) {
    Station& own = stations[stage];
    const Seconds turn = std::max(own.free, own.gradient) + own.backward.work_s;
    own.free = std::max(turn, own.input) + own.forward.work_s;
    own.input = std::exchange(output, own.free + own.forward.send_s);
    (stage > 0 ? stations[stage - 1].gradient : returned) = turn + own.backward.send_s;
  }
  stations.front().input = output;
  stations.back().gradient = returned;
}

// The trains' heads take these hops, one at each tick. Only the stage that a head reaches changes
// its chunk.
template <class Stations>
Stations advanced(Stations stations, std::span<const Hop> forward, std::span<const Hop> backward) {
  const std::size_t pp = stations.size();
  for (std::size_t first = 0; first < forward.size(); first += pp) {
#pragma GCC unroll 4
    for (std::size_t stage = 0; stage < pp; ++stage) {
      stations[stage].forward = forward[first + stage];
      stations[pp - 1 - stage].backward = backward[first + stage];
      tick(stations);
    }
  }
  return stations;
}

// The least and the most by which a time has grown.
std::pair<Seconds, Seconds> growth(std::span<const Station> before, std::span<const Station> now) {
  Seconds least = -kNoWait;
  Seconds most = 0;
  for (std::size_t stage = 0; stage < now.size(); ++stage) {
    const std::array from = before[stage].ready();
    const std::array to = now[stage].ready();
    for (std::size_t i = 0; i < to.size(); ++i) {
      least = std::min(least, to[i] - from[i]);
      most = std::max(most, to[i] - from[i]);
    }
  }
  return {least, most};
}

// The order of Megatron's interleaved passes is that of two trains of pp micro-batches, one on each
// stage. In a round the forward train goes through all chunks, and the backward one through all in
// reverse, a round behind. Then each micro-batch gives its place to a new one, which waits for no
// input.
//
// Once a round has moved every time on by the same amount, so will all later ones. In any case,
// none of them moves a time on by more than this round's most.
template <class Stations>
void walk_interleaved(Stations stations, std::span<Station> before, int rounds,
                      std::span<const Hop> hops, std::span<Seconds> finish) {
  const std::size_t count = hops.size() / 3;
  const std::span forward = hops.first(count);
  const std::span backward = hops.subspan(count, count);
  const std::span idle = hops.last(count);
  Seconds skipped_s = 0;
  stations = advanced(stations, forward, idle);
  for (int round = 2; round <= rounds; ++round) {
    std::ranges::copy(stations, before.begin());
    stations = advanced(stations, forward, backward);
    if (round == 2 || round == rounds) continue;
    const auto [least, most] = growth(before, stations);
    if (round < kMostRounds && most - least > kSteady * stations.front().free) continue;
    skipped_s = (rounds - round) * most;
    break;
  }
  stations = advanced(stations, idle, backward);
  stations = advanced(stations, idle.first(finish.size()), idle);
  for (std::size_t stage = 0; stage < finish.size(); ++stage)
    finish[stage] = stations[stage].free + skipped_s;
}

// A short pipeline's stations stay in the CPU's registers.
void walk_interleaved(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish,
                      Scratch& storage) {
  const std::size_t count = chunks.size();
  const std::size_t pp = finish.size();
  std::vector<Hop>& hops = storage.hops;
  hops.resize(3 * count);
  for (std::size_t chunk = 0; chunk < count; ++chunk) {
    hops[chunk] = {chunks[chunk].forward_s, chunk + 1 < count ? chunks[chunk].send_s : kNoWait};
    hops[2 * count - 1 - chunk] = {chunks[chunk].backward_s,
                                   chunk > 0 ? chunks[chunk - 1].send_s : kNoWait};
    hops[2 * count + chunk] = {};
  }
  storage.stations.assign(2 * pp, {});
  const std::span stations(storage.stations);
  const auto walk = [&](auto own) {
    walk_interleaved(own, stations.last(pp), pipeline.micro_batches / pipeline.pp, hops, finish);
  };
  if (pp == 2) return walk(std::array<Station, 2>{});
  if (pp == 4) return walk(std::array<Station, 4>{});
  walk(stations.first(pp));
}

}  // namespace

void OneFOneB::finish_times(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish,
                            WalkStorage& storage) const {
  const int pp = pipeline.pp;
  if (pp == 1) return static_cast<void>(earliest_finish(pipeline, chunks, finish));
  auto& kept = kept_in<Scratch>(storage.closed_form);
  if (pipeline.vpp > 1) return walk_interleaved(pipeline, chunks, finish, kept);
  if (pipeline.micro_batches <= kMostRounds * pp)
    return walk_plain(pipeline.micro_batches, chunks, finish, kept.gradients);
  std::vector<Seconds>& other = kept.other;
  other.resize(pp);
  walk_plain(kEarlierRounds * pp, chunks, other, kept.gradients);
  walk_plain(kWalkedRounds * pp, chunks, finish, kept.gradients);
  const Seconds each = (finish[0] - other[0]) / ((kWalkedRounds - kEarlierRounds) * pp);
  earliest_finish(pipeline, chunks, other);
  for (int stage = 0; stage < pp; ++stage) {
    finish[stage] = std::max(other[stage],
                             finish[stage] + each * (pipeline.micro_batches - kWalkedRounds * pp));
  }
}

}  // namespace autotune
