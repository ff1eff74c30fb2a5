#pragma once

// The operators of each block on one rank, each with its price.

#include <optional>
#include <tuple>
#include <vector>

#include "autotune/estimate.h"
#include "model/layers/tower.h"
#include "model/state/sharding.h"

namespace autotune {

struct Price {
  double TimeByCause::*cause = nullptr;
  Seconds forward_s = 0;  // of communication, only what is not hidden
  Seconds backward_s = 0;
  Seconds forward_host_s = 0;  // to queue the work
  Seconds backward_host_s = 0;
  double weights_share = 0;  // of backward_s, for the gradient of its weights
};

// Nothing of it is hidden yet.
struct ShardTraffic {
  Seconds dp_s = 0;
  Seconds waited_s = 0;   // more of the same, with no computation beside it
  Seconds offload_s = 0;  // the same shards, to and from the host

  void add(const ShardTraffic& other, double times = 1) {
    dp_s += times * other.dp_s;
    waited_s += times * other.waited_s;
    offload_s += times * other.offload_s;
  }
};

struct PricedBlock {
  Operators operators;
  std::vector<Price> prices;
  Seconds gpu_s = 0;  // the sums of the prices, over both passes
  Seconds host_s = 0;
  bool differentiated = false;  // the backward pass reaches it
  Parameters parameters;
  Parameters experts;        // those of them that routed experts have
  ShardTraffic forward;      // gathering sharded weights
  ShardTraffic backward;     // and reducing their gradients
  ShardTraffic recomputed;   // what the backward pass adds, if it recomputes the whole layer
  double graph_pool = 0;     // bytes of the temporaries that a CUDA graph of it keeps for itself
  double temporaries = 0;    // bytes of the largest that an operator makes, other than logits
  double weight_shapes = 0;  // the elements of one weight matrix of each linear layer
};

Parameters parameters_of(const Problem& problem, const Operator& op);

// Under ep_overlap: the share of an MoE block's exchanges that shows, if `beside_s` is its other
// work and that of the block `paired_mixer`.
double shown_of_dispatch(const Problem& problem, const Layout& layout, Seconds exchange_s,
                         Seconds beside_s);
inline int paired_mixer(const Problem& problem) {
  return problem.towers.layer(problem.model.layers - 1).blocks.front();
}

// Prices a layout's blocks. A later layout reprices only the blocks that it changes.
class PricedBlocks {
 public:
  explicit PricedBlocks(const Problem& problem)
      : problem_(&problem), blocks_(problem.towers.blocks.size()) {}

  // Returns whether any price changed.
  bool update(const Layout& layout, const Placements& placements);

  // For the same layout, after the problem's calibration has changed. No operator depends on that.
  void reprice(const Layout& layout, const Placements& placements);

  [[nodiscard]] int size() const { return static_cast<int>(blocks_.size()); }
  [[nodiscard]] const PricedBlock& operator[](int block) const { return blocks_[block]; }
  // The parameters that are gathered and reduced with this block.
  [[nodiscard]] Parameters travelling_with(int block) const;

 private:
  void price(int index, const Layout& layout, const Placements& placements);
  void price_sharding(const Layout& layout, const Placements& placements);

  const Problem* problem_;
  std::vector<PricedBlock> blocks_;
  // What they are priced for: the layout's keys that matter, and what follows from the others.
  Layout keys_;
  std::optional<std::tuple<Placement, Placement, bool, double>> dense_groups_;
  std::tuple<Placement, Placement, double> expert_groups_;
  std::tuple<Placement, Placement> sharding_groups_;
};

}  // namespace autotune
