#pragma once

// ZeRO and FSDP: what each rank keeps of the model's state, and what it must gather and reduce.

#include <algorithm>

#include "model/hardware/transfer.h"
#include "model/layers/widths.h"

namespace autotune {

// The weights of linear layers, tensor by tensor.
struct Linears {
  double count = 0;
  double largest = 0;     // parameters
  double oversized = 0;   // parameters in those that alone reach stage3_max_live_parameters
  double persistent = 0;  // and in the tensors, of any operator, that stay gathered

  static Linears of(double count, double parameters_each, const Layout& layout) {
    const bool alone = parameters_each >= static_cast<double>(layout.stage3_max_live_parameters);
    return {count, parameters_each, alone ? count * parameters_each : 0};
  }
  void add(const Linears& other, double times) {
    count += times * other.count;
    largest = std::max(largest, other.largest);
    oversized += times * other.oversized;
    persistent += times * other.persistent;
  }
};

// Those of an operator's parameters that DeepSpeed's stage 3 never frees.
double persistent_parameters(double parameters, double tensors, const Layout& layout);

// What the passes of a sharder's unit exchange with the other shards.
struct UnitTransfers {
  StateTransfers shards;
  StateTransfers regathers;  // after the unit is recomputed, for its backward pass
  double waited = 0;         // the share of each gather that nothing runs beside
};

// The weights that are not trained.
struct FrozenWeights {
  double count = 0;
  double bytes = 0;         // as a pass reads them
  double scale_bytes = 0;   // of quantised ones, which no sharder splits or offloads
  double plain = 0;         // the weights that are not quantised
  double expert_bytes = 0;  // those of `bytes` that belong to the experts' grid
};

// Under Muon, the parameters that it orthogonalises, and the time that one rank would need for all.
struct Matrices {
  double dense = 0;
  double expert = 0;
  Seconds dense_s = 0;
  Seconds expert_s = 0;
  double transient = 0;  // bytes, for the largest
};

// All but `frozen` are trained.
struct Parameters {
  double dense = 0;
  double expert = 0;
  double padding = 0;
  double fp8 = 0;     // those of the above that GEMMs read in fp8
  double tables = 0;  // those of `dense` in the embedding and the head
  double embedding = 0;
  FrozenWeights frozen;
  Matrices matrices;
  Linears linears;

  [[nodiscard]] double all() const { return dense + expert + padding; }
  void add(const Parameters& other, double times) {
    dense += times * other.dense;
    expert += times * other.expert;
    padding += times * other.padding;
    fp8 += times * other.fp8;
    tables += times * other.tables;
    embedding += times * other.embedding;
    linears.add(other.linears, times);
    frozen.plain += times * other.frozen.plain;
    frozen.count += times * other.frozen.count;
    frozen.bytes += times * other.frozen.bytes;
    frozen.expert_bytes += times * other.frozen.expert_bytes;
    frozen.scale_bytes += times * other.frozen.scale_bytes;
    matrices.dense += times * other.matrices.dense;
    matrices.expert += times * other.matrices.expert;
    matrices.dense_s += times * other.matrices.dense_s;
    matrices.expert_s += times * other.matrices.expert_s;
    matrices.transient = std::max(matrices.transient, other.matrices.transient);
  }
};

// Bytes on one rank.
struct State {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double host = 0;  // offloaded, and no part of the total

  [[nodiscard]] double total() const { return weights + gradients + optimizer; }
};

// The parameters of a stage, by how the sharder gathers them.
struct Gatherable {
  double all = 0;
  double outer = 0;   // the embedding and the head
  double layer = 0;   // the largest
  double matrix = 0;  // the largest in any layer
  double persistent = 0;
};

// The time of what an offloading rank moves over its link to the host, and computes there.
struct ShardingHostWork {
  Seconds gather_s = 0;  // before each gather of the weights
  Seconds reduce_s = 0;  // after each backward pass
  Seconds step_s = 0;
};

// Whether layout.sync_each_batch makes a difference.
inline bool may_defer_reduction(const Problem& problem, const Layout& layout) {
  return problem.spec().defers_reduction && layout.zero_stage >= 2 &&
         problem.micro_batches(layout) > 1;
}

class Sharder;

// What all sharders have in common, under one layout.
class Sharding {
 public:
  Sharding(const Problem& problem, const Layout& layout);

  const Problem& problem;
  const Layout& layout;
  const Sharder& sharder;
  const double gradient_bytes;
  const bool accumulates;  // a step has several micro-batches
  const Widths widths;
  const bool unsharded;  // in the Trainer, whose optimizer then updates the model's own weights
  const bool wrapped;    // in PyTorch's FSDP, which holds only fp32 shards at rest
  const bool defers;     // FSDP keeps whole gradients, and reduces them once a step
  const int dense_shards;
  const int expert_shards;

  // Those whose optimizer state the rank holds. Padding counts as dense.
  [[nodiscard]] double optimized(const Parameters& held) const;
  [[nodiscard]] State state(const Parameters& held) const;
  [[nodiscard]] double frozen_shard(const Parameters& held) const;  // bytes, if they are sharded
  // Of the trained weights as autograd sees them, and so of their gradients.
  [[nodiscard]] double trained_bytes(const Parameters& held) const;
  [[nodiscard]] double moment_bytes(const Parameters& held) const;
  [[nodiscard]] Seconds orthogonalization(const Parameters& held) const;
  // What the end of the step adds to the sharder's `buffers`, when no activation is left.
  [[nodiscard]] double optimizer_transient(const Parameters& held, double buffers) const;
  // The parameters of the embedding or of the head, if the stage has either.
  [[nodiscard]] double table(const Gatherable& stage) const;

  [[nodiscard]] bool gathers_forward() const;  // the weights, in each micro-batch
  [[nodiscard]] bool gathers_backward() const {
    return layout.zero_stage == 3 && layout.reshard_after_forward;
  }
  // Whether each backward pass pays the reduction of shard_traffic.
  [[nodiscard]] bool reduces_backward() const { return layout.zero_stage >= 2; }

  // One gather of these weights and one reduction of their gradients, within the shards' group.
  // A reduction that FSDP defers is left to replica_traffic.
  [[nodiscard]] StateTransfers shard_traffic(const Parameters& held, const Placements& placements,
                                             double bucket) const;
  // The same for weights that travel together, in the calls that the sharder makes.
  [[nodiscard]] UnitTransfers unit_traffic(const Parameters& unit,
                                           const Placements& placements) const;
  // Once a step: a deferred reduction, and the sum of the shards' gradients over their replicas.
  [[nodiscard]] StateTransfers replica_traffic(const Parameters& held, const Placements& placements,
                                               double bucket) const;

  [[nodiscard]] ShardingHostWork host_work(const Parameters& held) const;

 private:
  [[nodiscard]] State resident_state(const Parameters& held) const;
  [[nodiscard]] double frozen_at_rest(const Parameters& held) const;
  [[nodiscard]] bool trains_in_16_bits() const { return widths.trained < kFp32Bytes; }
  [[nodiscard]] bool updates_in_16_bits() const;
  [[nodiscard]] bool shards_weights() const { return wrapped || layout.zero_stage == 3; }
  [[nodiscard]] double reduced_bytes() const;  // of a gradient on the wire
};

}  // namespace autotune
