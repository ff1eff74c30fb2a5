#include "model/pipeline/schedule.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "model/pipeline/pass_graph.h"

namespace autotune {

namespace {

constexpr int kPeriodsToPeak = 4;
constexpr int kEarlierPeriods = 4;
constexpr int kWalkedPeriods = 6;
constexpr std::size_t kMostKeptPasses = 200'000;

// The same order with whole periods taken out of its steady middle.
Pipeline shortened(Pipeline pipeline, int periods) {
  const int period = pipeline.schedule->period(pipeline);
  pipeline.micro_batches =
      std::min(pipeline.micro_batches, periods * period + pipeline.micro_batches % period);
  pipeline.round = period;
  return pipeline;
}

// The graphs that one thread has sorted.
class Graphs {
 public:
  void walk(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish) {
    const auto key = std::tuple(pipeline.pp, pipeline.vpp, pipeline.micro_batches, pipeline.round,
                                pipeline.schedule);
    auto graph = graphs_.find(key);
    if (graph == graphs_.end()) {
      if (passes_ > kMostKeptPasses) *this = {};
      graph = graphs_.emplace(key, pipeline).first;
      passes_ += graph->second.size();
    }
    graph->second.finish_times(chunks, finish, times_);
    finish[0] = std::ranges::max(finish);
  }

 private:
  std::map<std::tuple<int, int, int, int, const Schedule*>, PassGraph> graphs_;
  std::size_t passes_ = 0;
  std::vector<Seconds> times_;
};

}  // namespace

Seconds stage_work(const Pipeline& pipeline, ChunkTimes chunks, int stage) {
  Seconds work = 0;
  for (int index = 0; index < pipeline.vpp; ++index) {
    const ChunkTime& chunk = chunks[pipeline.chunk_on(stage, index)];
    work += chunk.forward_s + chunk.backward_s;
  }
  return work;
}

int Schedule::warmup_passes(const Pipeline& pipeline, int stage) const {
  const std::vector<Pass> passes = order(pipeline, stage);
  return static_cast<int>(std::ranges::find_if(passes, &Pass::backward) - passes.begin()) - 1;
}

Usage Schedule::peak_in_flight(const Pipeline& pipeline, int stage,
                               const ChunkCosts& chunks) const {
  Usage peak;
  double held = 0;  // by the other passes
  const auto run = [&](const Usage& before, const Usage& most, const Usage& after) {
    held -= before.total();
    if (held + most.total() > peak.total()) peak = most.plus({held});
    held += after.total();
  };
  for (const Pass& pass : order(shortened(pipeline, kPeriodsToPeak), stage)) {
    const int index = pipeline.chunk_on(stage, pass.chunk);
    const PassCost& chunk = chunks.pass(index);
    if (!pass.backward) {
      run({}, chunk.forward_peak, chunk.kept);
    } else if (pass.gradients == Gradients::both) {
      run(chunk.kept, chunk.backward_peak, {});
    } else if (pass.gradients == Gradients::input) {
      run(chunk.kept, chunks.split(index).input_peak, chunks.split(index).kept);
    } else {
      run(chunks.split(index).kept, chunks.split(index).weights_peak, {});
    }
  }
  return peak;
}

// A long step's steady state is extended from that of a shorter one.
void Schedule::finish_times(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish,
                            WalkStorage& storage) const {
  auto& graphs = kept_in<Graphs>(storage.graphs);
  if (pipeline.micro_batches <= (kWalkedPeriods + kEarlierPeriods) * period(pipeline))
    return graphs.walk(pipeline, chunks, finish);
  const Pipeline earlier = shortened(pipeline, kEarlierPeriods);
  const Pipeline walked = shortened(pipeline, kWalkedPeriods);
  std::vector<Seconds> other(pipeline.pp);
  graphs.walk(earlier, chunks, other);
  graphs.walk(walked, chunks, finish);
  const Seconds each = (finish[0] - other[0]) / (walked.micro_batches - earlier.micro_batches);
  earliest_finish(pipeline, chunks, other);
  for (int stage = 0; stage < pipeline.pp; ++stage)
    finish[stage] = std::max(
        other[stage], finish[stage] + each * (pipeline.micro_batches - walked.micro_batches));
}

// A stage waits for the first micro-batch, and then works without a pause.
int Schedule::earliest_finish(const Pipeline& pipeline, ChunkTimes chunks,
                              std::span<Seconds> finish) const {
  Seconds start = 0;
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    finish[stage] = start + pipeline.micro_batches * stage_work(pipeline, chunks, stage);
    start += chunks[stage].forward_s + chunks[stage].send_s;
  }
  const auto busiest = std::ranges::max_element(finish);
  finish[0] = *busiest;
  return static_cast<int>(busiest - finish.begin());
}

}  // namespace autotune
