#pragma once

// What no split of the layers can beat. Each bound is safe: pruning by it never changes the plans.

#include "model/step.h"

namespace autotune {

class Bounds {
 public:
  explicit Bounds(const Problem& problem);

  // As if the work were spread evenly over the stages, and no stage ever waited.
  [[nodiscard]] Seconds time(const Layout& layout, const UnitCosts& costs) const;

  // The same, from the blocks' sums alone: weaker, and much quicker.
  [[nodiscard]] Seconds time(const Layout& layout, const ShardCost& shard) const;

  // The mean of the stages' memory before any micro-batch.
  [[nodiscard]] double state(const Layout& layout, const ShardCost& shard) const;

  // Whether the stages have room for the model's commonest layers, with their state and with the
  // activations of the micro-batches in flight.
  [[nodiscard]] bool layers_can_fit(const Layout& layout, double layer_state,
                                    const UnitCosts& costs) const;
  [[nodiscard]] double layer_state(const Layout& layout, const ShardCost& shard) const;

  // The same for a given split, whose stages' state `step` has.
  [[nodiscard]] bool split_can_fit(const Layout& layout, const Chunks& chunks, const Step& step,
                                   const UnitCosts& costs) const;

  // What a stage computes more for each micro-batch under `costs` than under `plain`.
  static Seconds extra_work(const PerUnit<int>& units, const UnitCosts& plain,
                            const UnitCosts& costs);

  [[nodiscard]] double room() const { return room_; }

 private:
  const Problem& problem_;
  PerUnit<int> units_;  // of the whole model
  PerUnit<UnitBlocks> blocks_;
  Unit commonest_ = Unit::dense;
  double room_;  // the capacity less the margin
  double straggling_;
};

}  // namespace autotune
