#include "model/pipeline/pass_graph.h"

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/topological_sort.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "autotune/error.h"

namespace autotune {
namespace {

// A walk looks its times up in a table, with a row for each chunk.
enum Column { kForward, kBackward, kInput, kWeights, kSend, kColumns };

int duration_of(const Pass& pass, int chunk) {
  const Column backward = pass.gradients == Gradients::both    ? kBackward
                          : pass.gradients == Gradients::input ? kInput
                                                               : kWeights;
  return chunk * kColumns + (pass.backward ? backward : kForward);
}

// -1 if nothing waits for the pass on another chunk.
int send_of(const Pass& pass, int chunk) {
  const int link = pass.backward ? chunk - 1 : chunk;
  return link < 0 || pass.gradients == Gradients::weights ? -1 : link * kColumns + kSend;
}

int place_of(const Pass& pass, int chunk, int way) {
  return pass.micro_batch * way + (pass.backward ? way - 1 - chunk : chunk);
}

std::vector<std::size_t> sorted_places(const std::vector<std::pair<int, int>>& waits_for,
                                       std::size_t count) {
  const boost::compressed_sparse_row_graph<> graph(boost::edges_are_unsorted_multi_pass,
                                                   waits_for.begin(), waits_for.end(), count);
  std::vector<std::size_t> places;
  try {
    boost::topological_sort(graph, std::back_inserter(places));
  } catch (const boost::not_a_dag&) {
    throw Error("layout.schedule",
                "layout.schedule makes stages that would wait for each other forever; change it",
                ErrorKind::illegal_layout);
  }
  // Passes that do not wait for each other become neighbours, and a CPU walks those at once.
  std::vector<int> depths(count);
  for (const std::size_t place : places) {
    for (auto [next, end] = boost::adjacent_vertices(place, graph); next != end; ++next)
      depths[place] = std::max(depths[place], depths[*next] + 1);
  }
  std::ranges::stable_sort(places, {}, [&depths](std::size_t place) { return depths[place]; });
  return places;
}

}  // namespace

// A micro-batch goes up the chunks and down again, so a pass's input is at the place before its
// own. Weight gradients have places after all those, as nothing waits for them.
PassGraph::PassGraph(const Pipeline& pipeline) : pipeline_(pipeline) {
  const int way = 2 * pipeline.chunks();
  std::vector<Node> nodes(static_cast<std::size_t>(way) * pipeline.micro_batches);
  std::vector<std::pair<int, int>> waits_for;
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    int before = -1;
    int partner = -1;
    for (const Pass& pass : pipeline.schedule->order(pipeline, stage)) {
      const int chunk = pipeline.chunk_on(stage, pass.chunk);
      int place = place_of(pass, chunk, way);
      int input = place % way > 0 ? place - 1 : -1;
      if (pass.gradients == Gradients::weights) {
        input = std::exchange(place, static_cast<int>(nodes.size()));
        nodes.emplace_back();
      }
      nodes[place] = {pass, stage, duration_of(pass, chunk), send_of(pass, chunk), place, partner};
      if (partner >= 0) waits_for.emplace_back(partner + 1, place);
      if (before >= 0) waits_for.emplace_back(place, before);
      if (input >= 0) waits_for.emplace_back(place, input);
      before = place;
      partner = pass.paired ? place : -1;
    }
  }
  for (const std::size_t place : sorted_places(waits_for, nodes.size()))
    sorted_.push_back(nodes[place]);
}

template <class Visit>
void PassGraph::run(ChunkTimes chunks, std::span<Seconds> finish, std::vector<Seconds>& storage,
                    Visit visit) const {
  const int count = pipeline_.chunks();
  const std::size_t places = sorted_.size() + 1;
  storage.assign(places + chunks.size() * kColumns, 0);
  const std::span arrivals = std::span(storage).first(places);
  const std::span times = std::span(storage).subspan(places);
  for (int index = 0; index < count; ++index) {
    const ChunkTime& chunk = chunks[index];
    const std::array<Seconds, kColumns> row{
        chunk.forward_s, chunk.backward_s, chunk.of({true, 0, 0, Gradients::input}),
        chunk.of({true, 0, 0, Gradients::weights}), index + 1 < count ? chunk.send_s : 0};
    std::ranges::copy(row, times.begin() + 1LL * index * kColumns);
  }
  std::ranges::fill(finish, 0.0);
  for (const auto& [pass, stage, duration, send, place, partner] : sorted_) {
    const Seconds start_s = std::max(arrivals[place], finish[stage]);
    const Seconds end_s = finish[stage] = start_s + times[duration];
    if (send >= 0) arrivals[place + 1] = end_s + times[send];
    if (partner >= 0)
      arrivals[partner + 1] = end_s + times[partner % (2 * count) * kColumns + kSend];
    visit(stage, TimedPass{pass, start_s, end_s});
  }
}

std::vector<std::vector<TimedPass>> PassGraph::walk(ChunkTimes chunks) const {
  std::vector<std::vector<TimedPass>> stages(pipeline_.pp);
  std::vector<Seconds> finish(pipeline_.pp);
  std::vector<Seconds> arrivals;
  run(chunks, finish, arrivals,
      [&stages](int stage, const TimedPass& timed) { stages[stage].push_back(timed); });
  return stages;
}

void PassGraph::finish_times(ChunkTimes chunks, std::span<Seconds> finish,
                             std::vector<Seconds>& arrivals) const {
  run(chunks, finish, arrivals, [](int /*stage*/, const TimedPass& /*timed*/) {});
}

}  // namespace autotune
