#pragma once

// Splits a model's layers over a pipeline's chunks by what each costs.

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "model/pipeline/split.h"
#include "model/step/step.h"

namespace autotune {

// It keeps its storage from one pipeline to the next. Not for several threads.
class Balancer {
 public:
  explicit Balancer(const Problem& problem);

  void set_costs(const Layout& layout, const Placements& placements, const PricedBlocks& blocks,
                 const LayerCosts& costs);

  // A split that levels the stages' work and, without interleaving, one that favours the early
  // stages. Those of a short pipeline are then improved layer by layer. Needs pp > 1.
  //
  // MTP layers stay with the heads: elsewhere Megatron exchanges shapes before each send, which the
  // model does not price.
  std::vector<Split> splits(const Pipeline& pipeline, bool climbs = true);

 private:
  // Of some layers: their passes for one micro-batch, and their optimizer for the step.
  struct Cost {
    Seconds forward_s = 0;
    Seconds backward_s = 0;
    Seconds optimizer_s = 0;
    Seconds weights_s = 0;  // of backward_s

    [[nodiscard]] Seconds passes() const { return forward_s + backward_s; }
    [[nodiscard]] Cost plus(const Cost& other, double times = 1) const {
      return {forward_s + times * other.forward_s, backward_s + times * other.backward_s,
              optimizer_s + times * other.optimizer_s, weights_s + times * other.weights_s};
    }
  };

  using Key = std::pair<std::uint64_t, std::uint64_t>;  // of a split that is climbed
  struct KeyHash {
    std::size_t operator()(const Key& key) const noexcept { return key.first * 1021 + key.second; }
  };
  using Boundary = std::vector<Cost>::const_iterator;  // in before_

  void level();
  void fill_below_mean();
  void deal_out(int layers);
  void pack();
  bool pack_within(Seconds step_s);
  void climb();
  Seconds take_best_move();
  [[nodiscard]] Key key() const;
  [[nodiscard]] Seconds busiest_stage() const;
  Seconds price_chunks();
  Seconds step_time(Seconds to_beat);
  [[nodiscard]] Boundary layers_within(Boundary start, Seconds work_s) const;
  [[nodiscard]] Cost total() const { return before_.back().plus(embedding_).plus(tail_); }
  [[nodiscard]] Cost ends_in(int chunk) const;

  const Problem& problem_;
  const std::vector<int>& layers_;  // the kind of each
  std::vector<Cost> before_;        // the sum of the layers before each, and of them all
  Cost embedding_;                  // with the towers before it
  Cost tail_;                       // the MTP layers and the heads
  Seconds send_s_ = 0;

  Pipeline pipeline_;
  Seconds held_s_ = 0;           // the part of a send for which its stage waits
  std::vector<int> stages_;      // of each chunk
  std::vector<int> own_chunks_;  // of each stage in turn
  Split split_;
  std::vector<std::int64_t> loads_;  // of each chunk
  std::vector<std::int64_t> stage_loads_;
  std::vector<ChunkTime> times_;
  std::vector<Seconds> optimizers_;  // of each stage
  std::vector<Seconds> finish_;
  // In this climb, which comes by many splits again and again.
  std::unordered_map<Key, Seconds, KeyHash> walked_;
  WalkStorage storage_;
};

}  // namespace autotune
