#include "model/pipeline/schedule.h"

#include <algorithm>

#include "model/pipeline/pass_graph.h"

namespace autotune {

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
                               std::span<const PassCost> chunks) const {
  Usage peak;
  double held = 0;  // by the other passes
  for (const Pass& pass : order(pipeline, stage)) {
    const PassCost& chunk = chunks[pipeline.chunk_on(stage, pass.chunk)];
    if (pass.backward) held -= chunk.kept.total();
    peak.raise_to((pass.backward ? chunk.backward_peak : chunk.forward_peak).plus({held}));
    if (!pass.backward) held += chunk.kept.total();
  }
  return peak;
}

void Schedule::finish_times(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish,
                            std::any& storage) const {
  auto& graphs = kept_in<std::vector<PassGraph>>(storage);
  auto graph = std::ranges::find(graphs, pipeline, &PassGraph::pipeline);
  if (graph == graphs.end()) graph = graphs.emplace(graph, pipeline);
  const std::vector<std::vector<TimedPass>> stages = graph->walk(chunks);
  for (int stage = 0; stage < pipeline.pp; ++stage) finish[stage] = stages[stage].back().end_s;
}

int Schedule::earliest_finish(const Pipeline& pipeline, ChunkTimes chunks,
                              std::span<Seconds> finish) const {
  for (int stage = 0; stage < pipeline.pp; ++stage)
    finish[stage] = pipeline.micro_batches * stage_work(pipeline, chunks, stage);
  const auto busiest = std::ranges::max_element(finish);
  finish[0] = *busiest;
  return static_cast<int>(busiest - finish.begin());
}

}  // namespace autotune
