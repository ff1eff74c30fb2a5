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

// Every stage's order.
struct Orders {
  explicit Orders(const Pipeline& pipeline) {
    for (int stage = 0; stage < pipeline.pp; ++stage)
      stages.push_back(pipeline.schedule->order(pipeline, stage));
  }
  [[nodiscard]] std::size_t size() const { return stages.size() * stages.front().size(); }

  std::vector<std::vector<Pass>> stages;
};

// What one thread has built from the passes of each pipeline.
template <class Built>
class ByPipeline {
 public:
  // Valid until the next call.
  const Built& of(const Pipeline& pipeline) {
    if (const auto found = built_.find(pipeline); found != built_.end()) return found->second;
    if (passes_ > kMostKeptPasses) *this = {};
    const Built& built = built_.emplace(pipeline, pipeline).first->second;
    passes_ += built.size();
    return built;
  }

 private:
  std::map<Pipeline, Built> built_;
  std::size_t passes_ = 0;
};

struct Walks {
  void walk(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish) {
    graphs.of(pipeline).finish_times(chunks, finish, times);
    finish[0] = std::ranges::max(finish);
  }

  ByPipeline<Orders> orders;
  ByPipeline<PassGraph> graphs;
  std::vector<Seconds> times;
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

Usage Schedule::peak_in_flight(const Pipeline& pipeline, int stage, const ChunkCosts& chunks,
                               WalkStorage& storage) const {
  Usage peak;
  double held = 0;  // by the other passes
  const auto run = [&](const Usage& before, const Usage& most, const Usage& after) {
    held -= before.total();
    if (held + most.total() > peak.total()) peak = most.plus({held});
    held += after.total();
  };
  const Orders& orders =
      kept_in<Walks>(storage.walks).orders.of(shortened(pipeline, kPeriodsToPeak));
  for (const Pass& pass : orders.stages[stage]) {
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
  auto& walks = kept_in<Walks>(storage.walks);
  if (pipeline.micro_batches <= (kWalkedPeriods + kEarlierPeriods) * period(pipeline))
    return walks.walk(pipeline, chunks, finish);
  const Pipeline earlier = shortened(pipeline, kEarlierPeriods);
  const Pipeline walked = shortened(pipeline, kWalkedPeriods);
  std::vector<Seconds> other(pipeline.pp);
  walks.walk(earlier, chunks, other);
  walks.walk(walked, chunks, finish);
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
