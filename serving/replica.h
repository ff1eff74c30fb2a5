#pragma once

// One copy of the model as an engine runs it: its blocks, built for the forward pass alone.

#include <array>
#include <vector>

#include "model/ranks/topology.h"
#include "serving/problem.h"
#include "serving/weights.h"

namespace autotune {

struct ServedStage {
  int layers = 0;
  std::vector<int> blocks;      // how often it has each of Replica::towers()
  std::array<int, 4> cached{};  // and each Cache
  WeightFormats formats;
  bool first = false;  // it has the embedding
  bool last = false;   // and the head

  [[nodiscard]] int count(Cache cache) const { return cached.at(static_cast<std::size_t>(cache)); }
};

// As vLLM deals them out: spare layers go to the stages before the last.
std::vector<int> layers_by_stage(int layers, int pp);

// A server's ranks are neighbours: tp first, and then its stages or the replicas that share
// experts.
Grid server_grid(const Layout& layout);
Grid served_expert_grid(const Layout& layout);  // whose tp side is the ep group

class Replica {
 public:
  // The layout must be legal, and the problem must outlive the replica.
  Replica(const ServingProblem& problem, const Layout& layout);

  const ServingProblem& problem;
  const Layout layout;

  [[nodiscard]] const std::vector<ServedStage>& stages() const { return stages_; }
  [[nodiscard]] const Towers& towers() const { return forward_.towers; }
  [[nodiscard]] int blocks() const { return static_cast<int>(towers().blocks.size()); }
  [[nodiscard]] const Placements& placements() const { return placements_; }
  [[nodiscard]] double kv_heads(const Model& sizes) const {
    return std::max(1.0, 1.0 * sizes.kv_heads / layout.tp);
  }
  // Of all residual streams.
  [[nodiscard]] double stream_bytes(double tokens) const {
    return hidden_bytes(tokens) * problem.model.residual_streams;
  }
  [[nodiscard]] double hidden_bytes(double tokens) const {
    return 2 * tokens * problem.model.hidden;
  }

  // On so many tokens, on one rank. The result is valid until the next call.
  const Operators& operators(int block, double tokens);

  [[nodiscard]] const WeightFormats& formats() const { return formats_; }  // of all layers

 private:
  Problem forward_;
  std::vector<ServedStage> stages_;
  WeightFormats formats_;
  Placements placements_;
  Operators operators_;
};

}  // namespace autotune
