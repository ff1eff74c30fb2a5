#include "model/pipeline/pass_graph.h"

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/topological_sort.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "autotune/error.h"

namespace autotune {
namespace {

// The table of a walk starts with a time that is always 0, and one that nothing reads. A row for
// each chunk follows, and then an arrival for each place.
enum Start { kZero, kUnread, kRows };
enum Column { kForward, kBackward, kInput, kWeights, kSend, kColumns };

int cell_of(int chunk, Column column) { return kRows + chunk * kColumns + column; }

int duration_of(const Pass& pass, int chunk) {
  const Column backward = pass.gradients == Gradients::both    ? kBackward
                          : pass.gradients == Gradients::input ? kInput
                                                               : kWeights;
  return cell_of(chunk, pass.backward ? backward : kForward);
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

PassGraph::Node PassGraph::node_of(const Pass& pass, int stage, int chunk) const {
  Node node{stage, kZero, kUnread, duration_of(pass, chunk), kZero};
  if (pass.gradients == Gradients::weights) return node;
  const int count = pipeline_.chunks();
  node.output = cell_of(count, kForward) + place_of(pass, chunk, 2 * count);
  if (pass.backward || chunk > 0) node.input = node.output - 1;
  const int link = pass.backward ? chunk - 1 : chunk;
  if (link >= 0 && link + 1 < count) node.send = cell_of(link, kSend);
  return node;
}

// A micro-batch goes up the chunks and down again, so a pass's input is at the place before its
// own. Weight gradients have places after all those, as nothing waits for them. A paired forward
// pass sends its output once more when its partner has ended.
PassGraph::PassGraph(const Pipeline& pipeline) : pipeline_(pipeline) {
  const int way = 2 * pipeline.chunks();
  struct Placed {
    Pass pass;
    Node node;
    int partner = -1;
  };
  std::vector<Placed> places(static_cast<std::size_t>(way) * pipeline.micro_batches);
  std::vector<std::pair<int, int>> waits_for;
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    int before = -1;
    int partner = -1;
    for (const Pass& pass : pipeline.schedule->order(pipeline, stage)) {
      const int chunk = pipeline.chunk_on(stage, pass.chunk);
      int place = place_of(pass, chunk, way);
      int input = place % way > 0 ? place - 1 : -1;
      const Node node = node_of(pass, stage, chunk);
      if (pass.gradients == Gradients::weights) {
        input = std::exchange(place, static_cast<int>(places.size()));
        places.emplace_back();
      }
      places[place] = {pass, node, partner};
      if (partner >= 0) waits_for.emplace_back(partner + 1, place);
      if (before >= 0) waits_for.emplace_back(place, before);
      if (input >= 0) waits_for.emplace_back(place, input);
      before = place;
      partner = pass.paired ? place : -1;
    }
  }
  for (const std::size_t index : sorted_places(waits_for, places.size())) {
    const auto& [pass, node, partner] = places[index];
    sorted_.push_back(node);
    passes_.emplace_back(pass);
    if (partner < 0) continue;
    const Node& paired = places[partner].node;
    sorted_.push_back({node.stage, kZero, paired.output, kZero, paired.send});
    passes_.emplace_back();
  }
}

template <class Visit>
void PassGraph::run(ChunkTimes chunks, std::span<Seconds> finish, std::vector<Seconds>& times,
                    Visit visit) const {
  const int count = pipeline_.chunks();
  const std::size_t size = cell_of(count, kForward) + sorted_.size();
  if (times.size() < size) times.resize(size);
  for (int index = 0; index < count; ++index) {
    const ChunkTime& chunk = chunks[index];
    const std::array<Seconds, kColumns> row{
        chunk.forward_s, chunk.backward_s, chunk.of({true, 0, 0, Gradients::input}),
        chunk.of({true, 0, 0, Gradients::weights}), chunk.send_s};
    std::ranges::copy(row, times.begin() + cell_of(index, kForward));
  }
  std::ranges::fill(finish, 0.0);
  for (const Node& node : sorted_) {
    const Seconds start_s = std::max(times[node.input], finish[node.stage]);
    const Seconds end_s = finish[node.stage] = start_s + times[node.duration];
    times[node.output] = end_s + times[node.send];
    visit(node, start_s, end_s);
  }
}

std::vector<std::vector<TimedPass>> PassGraph::walk(ChunkTimes chunks) const {
  std::vector<std::vector<TimedPass>> stages(pipeline_.pp);
  std::vector<Seconds> finish(pipeline_.pp);
  std::vector<Seconds> times;
  run(chunks, finish, times, [&](const Node& node, Seconds start_s, Seconds end_s) {
    if (const std::optional<Pass>& pass = passes_[&node - sorted_.data()])
      stages[node.stage].push_back({*pass, start_s, end_s});
  });
  return stages;
}

void PassGraph::finish_times(ChunkTimes chunks, std::span<Seconds> finish,
                             std::vector<Seconds>& times) const {
  run(chunks, finish, times, [](const Node& /*node*/, Seconds /*start_s*/, Seconds /*end_s*/) {});
}

}  // namespace autotune
