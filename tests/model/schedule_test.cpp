// The closed forms and the graph, against plain simulations. That 1F1B's order is Megatron's
// is the business of tests/oracle.

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <tuple>

#include "model/pipeline/pass_graph.h"
#include "problems.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr int kPipelines = 400;

Pipeline random_pipeline(Dice& dice) {
  const int pp = dice.between(1, 8);
  const int vpp = pp == 1 ? 1 : dice.between(1, 5);
  return {pp, vpp, vpp > 1 ? pp * dice.between(1, 5) : dice.between(1, 30)};
}

// Whole numbers, whose sums are exact.
std::vector<PassCost> random_costs(Dice& dice, int count) {
  std::vector<PassCost> chunks(count);
  for (PassCost& chunk : chunks) {
    chunk.kept.activations = dice.chance(0.1) ? 0 : dice.between(1, 100);
    chunk.kept.logits = dice.chance(0.1) ? dice.between(1, 300) : 0;
    chunk.forward_peak = chunk.kept.plus({.transient = 1.0 * dice.between(0, 150)});
    chunk.backward_peak = chunk.kept.plus({.transient = 1.0 * dice.between(0, 150)});
  }
  return chunks;
}

PassCost keeping(double bytes) {
  const Usage usage{.activations = bytes};
  return {.kept = usage, .forward_peak = usage, .backward_peak = usage};
}

// 1F1B's order, with none of its closed forms.
struct OrderAlone : Schedule {
  [[nodiscard]] std::vector<Pass> order(const Pipeline& pipeline, int stage) const override {
    return one_f_one_b().order(pipeline, stage);
  }
};
const OrderAlone kOrderAlone;

// Each stage has a chunk on the way down and one on the way back. It runs one micro-batch through
// the whole model at a time, or all forward passes first.
struct Vee : Schedule {
  bool forward_first = false;
  bool reversed = false;  // the stages' own chunks, which cannot work

  [[nodiscard]] int stage_of(const Pipeline& pipeline, int chunk) const override {
    return std::min(chunk, 2 * pipeline.pp - 1 - chunk);
  }
  [[nodiscard]] int chunk_on(const Pipeline& pipeline, int stage, int index) const override {
    return (index == 0) != reversed ? stage : 2 * pipeline.pp - 1 - stage;
  }
  [[nodiscard]] std::vector<Pass> order(const Pipeline& pipeline, int /*stage*/) const override {
    std::vector<Pass> passes;
    for (int n = 0; n < pipeline.micro_batches; ++n)
      passes.insert(passes.end(), {{false, 0, n}, {false, 1, n}, {true, 1, n}, {true, 0, n}});
    if (forward_first) std::ranges::stable_sort(passes, {}, &Pass::backward);
    return passes;
  }
};

Pipeline walked(Pipeline pipeline) {
  pipeline.schedule = &kOrderAlone;
  return pipeline;
}

std::vector<Pass> stage_order(const Pipeline& pipeline, int stage) {
  return pipeline.schedule->order(pipeline, stage);
}

double peak_in_flight(const Pipeline& pipeline, int stage, const std::vector<PassCost>& chunks) {
  std::vector<int> makeups(chunks.size());
  std::iota(makeups.begin(), makeups.end(), 0);
  WalkStorage storage;
  return pipeline.schedule->peak_in_flight(pipeline, stage, {makeups, chunks}, storage).total();
}

std::vector<Seconds> finish_times(const Pipeline& pipeline, ChunkTimes chunks) {
  std::vector<Seconds> finish(pipeline.pp);
  WalkStorage storage;
  pipeline.schedule->finish_times(pipeline, chunks, finish, storage);
  return finish;
}

std::vector<ChunkTime> random_times(Dice& dice, const Pipeline& pipeline, double spread) {
  std::vector<ChunkTime> chunks(static_cast<std::size_t>(pipeline.pp) * pipeline.vpp);
  const double send = pipeline.pp == 1 ? 0 : dice.pick({0.0, 0.05, 0.3});
  for (ChunkTime& chunk : chunks) {
    const double forward = dice.real(1 - spread, 1 + spread);
    chunk = {forward, forward * dice.real(2, 2 + spread), send};
  }
  return chunks;
}

// Of the passes that stand next on a stage and have their input, the one that can start first runs.
std::vector<Seconds> simulate(const Pipeline& pipeline, const std::vector<ChunkTime>& chunks) {
  const int last = static_cast<int>(chunks.size()) - 1;
  std::map<std::tuple<bool, int, int>, Seconds> inputs;  // by direction, chunk and micro-batch
  for (int i = 0; i < pipeline.micro_batches; ++i) inputs[{false, 0, i}] = 0;
  std::vector<std::vector<Pass>> left;
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    const std::vector<Pass> order = stage_order(pipeline, stage);
    left.emplace_back(order.rbegin(), order.rend());
  }
  std::vector<Seconds> clocks(pipeline.pp);
  while (true) {
    std::pair<Seconds, int> next{std::numeric_limits<Seconds>::infinity(), -1};
    for (int stage = 0; stage < pipeline.pp; ++stage) {
      if (left[stage].empty()) continue;
      const Pass pass = left[stage].back();
      const auto input =
          inputs.find({pass.backward, pass.chunk * pipeline.pp + stage, pass.micro_batch});
      if (input != inputs.end())
        next = std::min(next, {std::max(clocks[stage], input->second), stage});
    }
    const auto [start, stage] = next;
    if (stage < 0) return clocks;
    const Pass pass = left[stage].back();
    left[stage].pop_back();
    const int chunk = pass.chunk * pipeline.pp + stage;
    const Seconds end =
        start + (pass.backward ? chunks[chunk].backward_s : chunks[chunk].forward_s);
    clocks[stage] = end;
    if (pass.backward) {
      if (chunk > 0) inputs[{true, chunk - 1, pass.micro_batch}] = end + chunks[chunk - 1].send_s;
    } else if (chunk == last) {
      inputs[{true, last, pass.micro_batch}] = end;
    } else {
      inputs[{false, chunk + 1, pass.micro_batch}] = end + chunks[chunk].send_s;
    }
  }
}

}  // namespace

TEST_CASE("the closed-form peak equals a walk through the schedule, with unequal chunks") {
  Dice dice(1);
  WalkStorage storage;
  for (int trial = 0; trial < kPipelines; ++trial) {
    const Pipeline pipeline = random_pipeline(dice);
    const std::vector<PassCost> costs = random_costs(dice, dice.pick({1, 2, 3, 40}));
    std::vector<int> makeups(pipeline.chunks());
    std::vector<PassCost> chunks;
    for (int& makeup : makeups) {
      makeup = dice.between(0, static_cast<int>(costs.size()) - 1);
      chunks.push_back(costs[makeup]);
    }
    for (int stage = 0; stage < pipeline.pp; ++stage) {
      CAPTURE(trial, pipeline.pp, pipeline.vpp, pipeline.micro_batches, stage);
      REQUIRE(one_f_one_b().peak_in_flight(pipeline, stage, {makeups, costs}, storage).total() ==
              peak_in_flight(walked(pipeline), stage, chunks));
    }
  }
}

TEST_CASE("stage s holds pp - s micro-batches, or pp (vpp + 1) - 1 - 2s chunks if interleaved") {
  Dice dice(2);
  for (int trial = 0; trial < kPipelines; ++trial) {
    const Pipeline pipeline = random_pipeline(dice);
    const int pp = pipeline.pp;
    const int vpp = pipeline.vpp;
    const int m = pipeline.micro_batches;
    CAPTURE(pp, vpp, m);
    std::vector<PassCost> chunks(static_cast<std::size_t>(pp) * vpp, keeping(1));
    for (int s = 0; s < pp; ++s) {
      const int sets =
          vpp == 1 ? std::min(m, pp - s) : std::min(m * vpp, pp * (vpp + 1) - 1 - 2 * s);
      REQUIRE(peak_in_flight(pipeline, s, chunks) == sets);
    }
    std::fill(chunks.begin() + 1, chunks.end(), keeping(0));  // only the embedding keeps anything
    REQUIRE(peak_in_flight(pipeline, 0, chunks) == std::min(m, vpp == 1 ? pp : 2 * pp));
  }
}

TEST_CASE("at some moment every chunk of a stage holds least_in_flight micro-batches") {
  Dice dice(3);
  for (int trial = 0; trial < kPipelines; ++trial) {
    const Pipeline pipeline = random_pipeline(dice);
    for (int stage = 0; stage < pipeline.pp; ++stage) {
      std::vector<int> held(pipeline.vpp);
      int most = 0;
      for (const Pass& pass : stage_order(pipeline, stage)) {
        held[pass.chunk] += pass.backward ? -1 : 1;
        most = std::max(most, std::ranges::min(held));
      }
      CAPTURE(pipeline.pp, pipeline.vpp, pipeline.micro_batches, stage);
      REQUIRE(one_f_one_b().least_in_flight(pipeline, stage) <= most);
      REQUIRE(one_f_one_b().least_in_flight(pipeline, stage) >= 1);
    }
  }
}

TEST_CASE(
    "1F1B's closed form, the graph and an event simulation agree, and no bound exceeds them") {
  Dice dice(4);
  for (int trial = 0; trial < kPipelines; ++trial) {
    Pipeline pipeline = random_pipeline(dice);
    pipeline.micro_batches *= pipeline.vpp > 1 ? dice.between(1, 2) : 1;
    pipeline.micro_batches =
        std::min(pipeline.micro_batches, 10 * pipeline.pp);  // none is extended
    const std::vector<ChunkTime> chunks = random_times(dice, pipeline, 0.9);
    const std::vector<Seconds> simulated = simulate(pipeline, chunks);
    for (const Pipeline& each : {pipeline, walked(pipeline)}) {
      const std::vector<Seconds> finish = finish_times(each, chunks);
      std::vector<Seconds> earliest(pipeline.pp);
      each.schedule->earliest_finish(each, chunks, earliest);
      for (int stage = 0; stage < pipeline.pp; ++stage) {
        CAPTURE(trial, pipeline.pp, pipeline.vpp, pipeline.micro_batches, stage);
        REQUIRE(finish[stage] == Approx(simulated[stage]).epsilon(1e-12));
        REQUIRE(earliest[stage] <= simulated[stage] * (1 + 1e-12));
      }
    }
  }
}

TEST_CASE("a schedule that states only its order and its stages has a time and a peak") {
  Vee vee;
  const Pipeline pipeline{3, 2, 4, &vee};
  const std::vector<ChunkTime> times(6, {1, 2, 0});
  const std::vector<PassCost> costs(6, keeping(1));
  CHECK(finish_times(pipeline, times)[0] == 4 * 6 * 3);  // nothing runs at once
  CHECK(peak_in_flight(pipeline, 1, costs) == 2);
  vee.forward_first = true;
  CHECK(peak_in_flight(pipeline, 1, costs) == 2 * 4);
  vee.reversed = true;
  CHECK(contains(error_of([&] { PassGraph{pipeline}; }), "wait for each other"));
}

// Narayanan et al., "Efficient Large-Scale Language Model Training on GPU Clusters", section 2.2.
TEST_CASE("equal stages lose a bubble of (pp - 1) / (vpp m) of their work") {
  Dice dice(5);
  for (int trial = 0; trial < kPipelines; ++trial) {
    const Pipeline pipeline = random_pipeline(dice);
    const std::vector<ChunkTime> chunks(static_cast<std::size_t>(pipeline.pp) * pipeline.vpp,
                                        {1, 2, 0});
    const std::vector<Seconds> finish = finish_times(walked(pipeline), chunks);
    const double passes = pipeline.vpp * pipeline.micro_batches;
    CAPTURE(pipeline.pp, pipeline.vpp, pipeline.micro_batches);
    REQUIRE(finish[0] == Approx(3 * passes * (1 + (pipeline.pp - 1) / passes)));
  }
}

TEST_CASE(
    "a long step that is extended from a short one ends no sooner than its full walk, and within "
    "3%") {
  Dice dice(6);
  double worst = 0;
  for (int trial = 0; trial < kPipelines; ++trial) {
    Pipeline pipeline = random_pipeline(dice);
    pipeline.micro_batches =
        pipeline.pp * dice.between(11, 40) + (pipeline.vpp == 1 ? trial % 3 : 0);
    const std::vector<ChunkTime> chunks = random_times(dice, pipeline, dice.pick({0.02, 0.2, 0.9}));
    const std::vector<Seconds> whole = simulate(pipeline, chunks);
    const std::vector<Seconds> extended = finish_times(pipeline, chunks);
    for (int stage = 0; stage < pipeline.pp; ++stage) {
      REQUIRE(extended[stage] >= whole[stage] * (1 - 1e-12));
      worst = std::max(worst, extended[stage] / whole[stage] - 1);
    }
  }
  CHECK(worst < 0.03);
}

}  // namespace autotune
