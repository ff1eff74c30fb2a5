#include "model/pipeline/pass_graph.h"

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/topological_sort.hpp>

#include "autotune/error.h"

namespace autotune {

// A micro-batch goes up the chunks and down again, so a pass's input is at the place before its
// own.
PassGraph::PassGraph(const Pipeline& pipeline) : pipeline_(pipeline) {
  const int way = 2 * pipeline.chunks();
  std::vector<Node> nodes(static_cast<std::size_t>(way) * pipeline.micro_batches);
  std::vector<std::pair<int, int>> waits_for;
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    int before = -1;
    for (const Pass& pass : pipeline.schedule->order(pipeline, stage)) {
      const int chunk = pipeline.chunk_on(stage, pass.chunk);
      const int place = pass.micro_batch * way + (pass.backward ? way - 1 - chunk : chunk);
      nodes[place] = {pass, stage, chunk, place};
      if (before >= 0) waits_for.emplace_back(place, before);
      if (place % way > 0) waits_for.emplace_back(place, place - 1);
      before = place;
    }
  }
  const boost::compressed_sparse_row_graph<> graph(
      boost::edges_are_unsorted_multi_pass, waits_for.begin(), waits_for.end(), nodes.size());
  std::vector<std::size_t> places;
  try {
    boost::topological_sort(graph, std::back_inserter(places));
  } catch (const boost::not_a_dag&) {
    throw Error("layout.pp",
                "layout.pp makes stages that would wait for each other forever; change it",
                ErrorKind::illegal_layout);
  }
  for (const std::size_t place : places) sorted_.push_back(nodes[place]);
}

std::vector<std::vector<TimedPass>> PassGraph::walk(ChunkTimes chunks) const {
  std::vector<Seconds> arrivals(sorted_.size());
  std::vector<std::vector<TimedPass>> stages(pipeline_.pp);
  for (const auto& [pass, stage, chunk, place] : sorted_) {
    std::vector<TimedPass>& done = stages[stage];
    const Seconds start_s = std::max(arrivals[place], done.empty() ? 0 : done.back().end_s);
    const Seconds end_s =
        start_s + (pass.backward ? chunks[chunk].backward_s : chunks[chunk].forward_s);
    const int link = pass.backward ? chunk - 1 : chunk;
    const bool turns = link + 1 == pipeline_.chunks();  // at the loss, on the same stage
    if (link >= 0) arrivals[place + 1] = end_s + (turns ? 0 : chunks[link].send_s);
    done.push_back({pass, start_s, end_s});
  }
  return stages;
}

}  // namespace autotune
