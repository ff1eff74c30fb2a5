// The schedules beside 1F1B. That their orders are PyTorch's is the business of tests/oracle.

#include <algorithm>
#include <cmath>

#include "model/pipeline/pass_graph.h"
#include "problems.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr int kShapes = 300;

Pipeline random_shape(Dice& dice, int most_rounds) {
  using enum PipelineSchedule;
  const PipelineSchedule kind = dice.pick({gpipe, zero_bubble, zbv, dualpipev});
  const int pp = dice.between(2, 6);
  const int vpp = kind == zbv || kind == dualpipev ? 2 : dice.between(1, 3);
  const int rest = kind == zero_bubble && vpp > 1 ? 0 : dice.between(0, pp - 1);
  const int rounds = dice.between(kind == dualpipev ? 2 : 1, most_rounds);
  return {pp, vpp, pp * rounds + rest, &schedule_of(kind, dice.chance(0.8))};
}

std::vector<ChunkTime> uneven_times(Dice& dice, const Pipeline& pipeline) {
  std::vector<ChunkTime> chunks(pipeline.chunks());
  const double spread = dice.pick({0.02, 0.2, 0.6});
  const double send_s = dice.pick({0.0, 0.05, 0.3});
  for (ChunkTime& chunk : chunks) {
    const double forward_s = dice.real(1 - spread, 1 + spread);
    chunk = {forward_s, 2.2 * forward_s, send_s, 0.8 * forward_s};
  }
  return chunks;
}

Seconds step_of(const Pipeline& pipeline, ChunkTimes chunks) {
  std::vector<Seconds> finish(pipeline.pp);
  WalkStorage storage;
  pipeline.schedule->finish_times(pipeline, chunks, finish, storage);
  return finish[0];
}

// In units of what a stage takes for one micro-batch's forward pass, or either gradient.
double bubble(PipelineSchedule kind, int pp, int vpp, int micro_batches) {
  const double unit = 1.0 / vpp;
  const std::vector<ChunkTime> chunks(static_cast<std::size_t>(pp) * vpp,
                                      {unit, 2 * unit, 0, unit});
  return step_of({pp, vpp, micro_batches, &schedule_of(kind)}, chunks) - 3 * micro_batches;
}

}  // namespace

// With F = B = W, from Huang et al., "GPipe"; Lamy-Poirier, "Breadth-First Pipeline Parallelism";
// and Qi et al., "Zero Bubble Pipeline Parallelism". A V has no bubble but the wait for its first
// micro-batch, which those papers hide behind the next step.
TEST_CASE("with unit costs, the bubbles are those of the papers") {
  using enum PipelineSchedule;
  for (int pp = 2; pp <= 8; ++pp) {
    for (const int micro_batches : {2 * pp, 4 * pp, 30 * pp}) {
      CAPTURE(pp, micro_batches);
      const double waits = pp - 1;
      CHECK(bubble(gpipe, pp, 1, micro_batches) == Approx(waits * 3));
      CHECK(bubble(gpipe, pp, 3, micro_batches) == Approx(waits * 3 / 3));
      CHECK(bubble(zero_bubble, pp, 1, micro_batches) == Approx(waits * (1 + 1 - 1)));
      CHECK(bubble(zero_bubble, pp, 2, micro_batches) == Approx(waits / 2));
      CHECK(bubble(zbv, pp, 2, micro_batches) == Approx(waits / 2));
      // DeepSeek's (PP / 2 - 1)(F&B + B - 3W), for PP = 2 pp chunks. Its B has both gradients.
      CHECK(bubble(dualpipev, pp, 2, micro_batches) == Approx(waits * (1.5 + 1 - 3 * 0.5)));
    }
  }
}

TEST_CASE(
    "ZB-H1 and ZBV keep what 1F1B's first stage does, and DualPipeV half a micro-batch more") {
  using enum PipelineSchedule;
  const auto held = [](PipelineSchedule kind, int vpp, int stage) {
    WalkStorage storage;
    const Usage one{.activations = 1.0 / vpp};
    const Pipeline pipeline{4, vpp, 40, &schedule_of(kind)};
    const std::vector<PassCost> whole(1, {.kept = one, .forward_peak = one, .backward_peak = one});
    const std::vector<SplitCost> split(1, {.kept = one, .input_peak = one, .weights_peak = one});
    return pipeline.schedule
        ->peak_in_flight(pipeline, stage, {std::vector(8, 0), whole, split}, storage)
        .total();
  };
  for (int stage = 0; stage < 4; ++stage) {
    CHECK(held(gpipe, 1, stage) == 40);
    CHECK(held(zero_bubble, 1, stage) == 4);
    CHECK(held(zbv, 2, stage) == 4);
    CHECK(held(dualpipev, 2, stage) == 4.5);
  }
}

TEST_CASE("no bound of a schedule exceeds its walk, and a long step is extended within 3%") {
  Dice dice(1);
  for (int trial = 0; trial < kShapes; ++trial) {
    const Pipeline pipeline = random_shape(dice, 25);
    const std::vector<ChunkTime> chunks = uneven_times(dice, pipeline);
    CAPTURE(trial, pipeline.pp, pipeline.vpp, pipeline.micro_batches);
    std::vector<Seconds> earliest(pipeline.pp);
    pipeline.schedule->earliest_finish(pipeline, chunks, earliest);
    Seconds whole_s = 0;
    for (const std::vector<TimedPass>& stage : PassGraph(pipeline).walk(chunks))
      whole_s = std::max(whole_s, stage.back().end_s);
    const Seconds step_s = step_of(pipeline, chunks);
    REQUIRE(earliest[0] <= std::min(whole_s, step_s) * (1 + 1e-12));
    REQUIRE(step_s == Approx(whole_s).epsilon(0.03));
  }
}

TEST_CASE("a schedule's peak is that of its whole order, and least_in_flight is reached") {
  Dice dice(2);
  WalkStorage storage;
  for (int trial = 0; trial < kShapes; ++trial) {
    const Pipeline pipeline = random_shape(dice, 12);
    std::vector<PassCost> whole(pipeline.chunks());
    std::vector<SplitCost> split(pipeline.chunks());
    std::vector<int> makeups;
    for (int chunk = 0; chunk < pipeline.chunks(); ++chunk) {
      makeups.push_back(chunk);
      const Usage kept{1.0 * dice.between(1, 100)};
      const Usage between{1.0 * dice.between(1, 100)};
      whole[chunk] = {.kept = kept, .forward_peak = kept, .backward_peak = kept};
      split[chunk] = {.kept = between, .input_peak = between, .weights_peak = between};
    }
    const int stage = dice.between(0, pipeline.pp - 1);
    std::vector<int> in_flight(pipeline.vpp);
    int most_in_all = 0;
    double held = 0;
    double peak = 0;
    for (const Pass& pass : pipeline.schedule->order(pipeline, stage)) {
      const int chunk = pipeline.chunk_on(stage, pass.chunk);
      const int change = pass.backward ? -1 : 1;
      if (pass.gradients == Gradients::input) held += split[chunk].kept.total();
      if (pass.gradients == Gradients::weights) {
        held -= split[chunk].kept.total();
      } else {
        held += change * whole[chunk].kept.total();
        in_flight[pass.chunk] += change;
      }
      peak = std::max(peak, held);
      most_in_all = std::max(most_in_all, std::ranges::min(in_flight));
    }
    CAPTURE(trial, pipeline.pp, pipeline.vpp, pipeline.micro_batches, stage);
    REQUIRE(held == 0);
    REQUIRE(pipeline.schedule->peak_in_flight(pipeline, stage, {makeups, whole, split}, storage)
                .total() == peak);
    REQUIRE(pipeline.schedule->least_in_flight(pipeline, stage) <= most_in_all);
  }
}

}  // namespace autotune
