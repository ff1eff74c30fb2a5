// When 1F1B's stages end. Its order has a closed form, so these walks build no graph.

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "model/pipeline/one_f_one_b.h"

namespace autotune {
namespace {

constexpr Seconds kNoWait = -std::numeric_limits<Seconds>::infinity();
constexpr int kMostRounds = 9;     // that a full pipeline is walked for, of pp micro-batches each
constexpr double kSteady = 1e-13;  // two growths that differ by this share of a time are the same

// The times of two stages that are half a pipeline apart, which a CPU works on at once.
using Two [[gnu::vector_size(2 * sizeof(Seconds))]] = Seconds;

template <class Times>
constexpr std::size_t kLanes = sizeof(Times) / sizeof(Seconds);

Seconds lane_of(Seconds time, std::size_t /*lane*/) { return time; }
Seconds lane_of(Two times, std::size_t lane) { return times[lane]; }
Seconds with_lane(Seconds /*old*/, std::size_t /*lane*/, Seconds time) { return time; }
Two with_lane(Two old, std::size_t lane, Seconds time) {
  return lane == 0 ? Two{time, old[1]} : Two{old[0], time};
}
Seconds swapped(Seconds time) { return time; }
Two swapped(Two times) { return Two{times[1], times[0]}; }
constexpr auto latest = [](auto a, auto b) { return a > b ? a : b; };

// A pass, and the send after it. Without work, it sends nothing that is waited for.
template <class Times = Seconds>
struct Hop {
  Times work_s{};
  Times send_s = Times{} + kNoWait;
};

// A stage or two, during a walk.
template <class Times>
struct Station {
  Hop<Times> forward;
  Hop<Times> backward;
  Times free{};                     // when it has ended its last pass
  Times input = Times{} + kNoWait;  // when that arrives
  Times gradient = Times{} + kNoWait;
};

template <class Times>
struct Scratch {
  std::vector<Hop<>> hops;
  std::vector<Station<Times>> stations;
  std::vector<std::array<Times, 3>> ready;
};

// Runs so many like rounds, and returns the time of those that it has skipped. Once a round has
// moved every time on by the same amount, so will all later ones. In any case, none of them moves a
// time on by more than that round's most.
template <class Times>
[[gnu::always_inline]] inline Seconds run_rounds(auto& stations, int rounds,
                                                 Scratch<Times>& scratch, const auto& run_round) {
  const std::size_t count = stations.size();
  if (scratch.ready.size() < count) scratch.ready.resize(count);
  for (int round = 1; round <= rounds; ++round) {
    run_round();
    if (rounds < 3 || round == rounds) continue;
    Times most{};
    Times negated_least = Times{} + kNoWait;
#pragma GCC unroll 4
    for (std::size_t at = 0; at < count; ++at) {
      const Station<Times>& own = stations[at];
      const std::array now{own.free, latest(own.free, own.input), latest(own.free, own.gradient)};
      const std::array before = std::exchange(scratch.ready[at], now);
#pragma GCC unroll 3
      for (std::size_t i = 0; i < now.size(); ++i) {
        most = latest(most, now[i] - before[i]);
        negated_least = latest(negated_least, before[i] - now[i]);
      }
    }
    const Seconds most_s = lane_of(latest(most, swapped(most)), 0);
    const Seconds spread_s = most_s + lane_of(latest(negated_least, swapped(negated_least)), 0);
    if (round > 1 && (round == kMostRounds || spread_s <= kSteady * lane_of(stations[0].free, 0)))
      return (rounds - round) * most_s;
  }
  return 0;
}

// In turn n every stage runs forward pass n, and then the backward pass whose gradient the next
// stage made in the turn before.
Seconds walk_plain(auto& stations, int micro_batches, ChunkTimes chunks,
                   Scratch<Seconds>& scratch) {
  const int pp = static_cast<int>(stations.size());
  const auto turn = [&](int forward_end, int first, int end) {
    Seconds input = 0;
#pragma GCC unroll 4
    for (int stage = 0; stage < forward_end; ++stage) {
      auto& own = stations[stage];
      own.free = std::max(own.free, input) + chunks[stage].forward_s;
      input = own.free + chunks[stage].send_s;
    }
#pragma GCC unroll 4
    for (int stage = first; stage < end; ++stage) {
      auto& own = stations[stage];
      own.free = std::max(own.free, own.gradient) + chunks[stage].backward_s;
      if (stage > 0) stations[stage - 1].gradient = own.free + chunks[stage - 1].send_s;
    }
  };
  const auto turns = [&](int from, int to) {
    for (int n = from; n < to; ++n) {
      const int warming_up = pp - 1 - n;  // stages
      turn(n < micro_batches ? pp : 0, std::max(0, warming_up),
           std::min(pp, warming_up + micro_batches));
    }
  };
  const int rounds = std::max(0, micro_batches - (pp - 1)) / pp;
  turns(0, pp - 1);
  const Seconds skipped_s = run_rounds(stations, rounds, scratch, [&] {
    for (int n = 0; n < pp; ++n) turn(pp, 0, pp);
  });
  turns(pp - 1 + rounds * pp, micro_batches + pp - 1);
  return skipped_s;
}

enum class Trains { forward, both, backward };

// Every stage runs a backward pass and then a forward one. What they send is for the next tick.
template <Trains kTrains>
[[gnu::always_inline]] inline void tick(auto& stations) {
  const std::size_t count = stations.size();
  auto output = decltype(stations[0].free){};
  auto returned = output;
#pragma GCC unroll 4
  for (std::size_t at = 0; at < count; ++at) {
    auto& own = stations[at];
    auto now = own.free;
    if constexpr (kTrains != Trains::forward) {
      now = latest(now, own.gradient) + own.backward.work_s;
      (at > 0 ? stations[at - 1].gradient : returned) = now + own.backward.send_s;
    }
    if constexpr (kTrains != Trains::backward) {
      now = latest(now, own.input) + own.forward.work_s;
      own.input = std::exchange(output, now + own.forward.send_s);
    }
    own.free = now;
  }
  if constexpr (kTrains != Trains::backward) stations.front().input = swapped(output);
  if constexpr (kTrains != Trains::forward) stations.back().gradient = swapped(returned);
}

// The trains' heads take so many of these hops, one at each tick. Only the stage that a head
// reaches changes its chunk.
template <Trains kTrains>
[[gnu::always_inline]] inline void advance(auto& stations, std::size_t ticks, const Hop<>* forward,
                                           const Hop<>* backward) {
  constexpr std::size_t kEach = kLanes<decltype(stations[0].free)>;
  const std::size_t count = stations.size();
  const auto take = [](auto& own, std::size_t lane, const Hop<>& hop) {
    own = {with_lane(own.work_s, lane, hop.work_s), with_lane(own.send_s, lane, hop.send_s)};
  };
  for (std::size_t next = 0; next < ticks;) {
#pragma GCC unroll 2
    for (std::size_t lane = 0; lane < kEach; ++lane) {
#pragma GCC unroll 4
      for (std::size_t at = 0; at < count; ++at, ++next) {
        if constexpr (kTrains != Trains::backward) take(stations[at].forward, lane, forward[next]);
        if constexpr (kTrains != Trains::forward)
          take(stations[count - 1 - at].backward, kEach - 1 - lane, backward[next]);
        tick<kTrains>(stations);
      }
    }
  }
}

// The order of Megatron's interleaved passes is that of two trains of pp micro-batches, one on each
// stage. In a round the forward train goes up through all chunks, and the backward one comes down,
// a round behind. Then each micro-batch gives its place to a new one, which waits for no input.
template <class Times>
[[gnu::always_inline]] inline Seconds walk_interleaved(auto& stations, int micro_batches,
                                                       ChunkTimes chunks, Scratch<Times>& scratch) {
  using enum Trains;
  const std::size_t pp = stations.size() * kLanes<Times>;
  const std::size_t count = chunks.size();
  if (scratch.hops.size() < 2 * count + pp) scratch.hops.resize(2 * count + pp);
  Hop<>* up = scratch.hops.data();
  Hop<>* down = up + count;
  Hop<>* idle = down + count;
  Seconds back_s = kNoWait;
  for (std::size_t chunk = 0; chunk < count; ++chunk) {
    const ChunkTime& time = chunks[chunk];
    up[chunk] = {time.forward_s, time.send_s};
    down[count - 1 - chunk] = {time.backward_s, std::exchange(back_s, time.send_s)};
  }
  up[count - 1].send_s = kNoWait;
  std::fill_n(idle, pp, Hop<>{});

  advance<forward>(stations, count, up, idle);
  const Seconds skipped_s = run_rounds(stations, micro_batches / static_cast<int>(pp) - 1, scratch,
                                       [&] { advance<both>(stations, count, up, down); });
  advance<both>(stations, pp, idle, down);
  advance<backward>(stations, count, idle, down + pp);
  return skipped_s;
}

// A short pipeline's stations stay in the CPU's registers.
template <class Times>
void walk(std::span<Seconds> finish, Scratch<Times>& scratch, const auto& skipped_by) {
  const auto on = [&](auto stations) {
    const Seconds skipped_s = skipped_by(stations, scratch);
    const std::size_t count = stations.size();
    for (std::size_t lane = 0; lane < kLanes<Times>; ++lane) {
      for (std::size_t at = 0; at < count; ++at)
        finish[lane * count + at] = lane_of(stations[at].free, lane) + skipped_s;
    }
  };
  const std::size_t count = finish.size() / kLanes<Times>;
  if (count == 2) return on(std::array<Station<Times>, 2>{});
  if (count == 4) return on(std::array<Station<Times>, 4>{});
  scratch.stations.assign(count, {});
  on(std::span(scratch.stations));
}

}  // namespace

void OneFOneB::finish_times(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish,
                            WalkStorage& storage) const {
  if (pipeline.pp == 1) return static_cast<void>(earliest_finish(pipeline, chunks, finish));
  auto& [ones, twos] = kept_in<std::pair<Scratch<Seconds>, Scratch<Two>>>(storage.closed_form);
  const auto plain = [&](auto& stations, auto& scratch) {
    return walk_plain(stations, pipeline.micro_batches, chunks, scratch);
  };
  const auto interleaved = [&](auto& stations, auto& scratch) {
    return walk_interleaved(stations, pipeline.micro_batches, chunks, scratch);
  };
  if (pipeline.vpp == 1) return walk(finish, ones, plain);
  if (pipeline.pp % 2 == 0 && pipeline.pp > 2) return walk(finish, twos, interleaved);
  walk(finish, ones, interleaved);
}

}  // namespace autotune
