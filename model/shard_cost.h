#pragma once

// The operators of a shard, each with its price.

#include <array>
#include <optional>
#include <tuple>
#include <vector>

#include "autotune/estimate.h"
#include "model/blocks.h"
#include "model/sharding.h"

namespace autotune {

struct Price {
  double TimeByCause::*cause = nullptr;
  Seconds forward_s = 0;  // of communication, only what is not hidden
  Seconds backward_s = 0;
  Seconds forward_host_s = 0;  // to queue the work
  Seconds backward_host_s = 0;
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
  Block operators;
  std::vector<Price> prices;
  Seconds gpu_s = 0;  // the sums of the prices, over both passes
  Seconds host_s = 0;
  Parameters parameters;
  ShardTraffic forward;      // gathering sharded weights
  ShardTraffic backward;     // and reducing their gradients
  ShardTraffic recomputed;   // what the backward pass adds, if it recomputes the whole layer
  double graph_pool = 0;     // bytes of the temporaries that a CUDA graph of it keeps for itself
  double weight_shapes = 0;  // the elements of one weight matrix of each linear layer
};

Parameters parameters_of(const Problem& problem, const Operator& op);

// Prices a layout's blocks. A later layout reprices only the blocks that it changes.
class ShardCost {
 public:
  explicit ShardCost(const Problem& problem) : problem_(&problem) {}

  // Returns whether any price changed.
  bool update(const Layout& layout, const Placements& placements);

  [[nodiscard]] const PricedBlock& operator[](BlockKind kind) const {
    return blocks_[static_cast<std::size_t>(kind)];
  }
  // The parameters that are gathered and reduced with this block.
  [[nodiscard]] Parameters travelling_with(BlockKind kind) const;

 private:
  void price(BlockKind kind, const Layout& layout, const Placements& placements);

  void price_sharding(const Layout& layout, const Placements& placements);

  const Problem* problem_;
  std::array<PricedBlock, kBlockKinds> blocks_;
  std::optional<std::tuple<Placement, Placement, int, bool, bool, CpExchange, bool>> dense_key_;
  std::tuple<Placement, Placement, double> expert_key_;
  std::tuple<int, int, bool, Placement, Placement, Offload, bool> sharding_key_;
};

}  // namespace autotune
