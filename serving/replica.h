#pragma once

// One copy of the model as an engine runs it: the forward half of the training operators.

#include <array>
#include <vector>

#include "model/blocks.h"
#include "model/topology.h"
#include "serving/problem.h"
#include "serving/weights.h"

namespace autotune {

inline constexpr std::array kServedBlocks{
    BlockKind::embedding, BlockKind::attention, BlockKind::windowed_attention,
    BlockKind::recurrent, BlockKind::mlp,       BlockKind::moe,
    BlockKind::head};

struct ServedStage {
  int layers = 0;
  std::array<int, kBlockKinds> blocks{};
  WeightFormats formats;

  [[nodiscard]] int count(BlockKind kind) const { return blocks[static_cast<std::size_t>(kind)]; }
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
  [[nodiscard]] const Placements& placements() const { return placements_; }
  [[nodiscard]] double query_heads() const { return 1.0 * problem.model.heads / layout.tp; }
  [[nodiscard]] double kv_heads() const { return 1.0 * as_trained_.model.kv_heads / layout.tp; }
  [[nodiscard]] double hidden_bytes(double tokens) const {
    return 2 * tokens * problem.model.hidden;
  }

  // On so many tokens, on one rank. The result is valid until the next call.
  const Block& operators(BlockKind kind, double tokens);

  [[nodiscard]] const WeightFormats& formats() const { return formats_; }  // of all layers

 private:
  Problem as_trained_;
  std::vector<ServedStage> stages_;
  WeightFormats formats_;
  Placements placements_;
  Block block_;
};

}  // namespace autotune
