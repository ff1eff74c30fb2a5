#pragma once

// What no split of the layers can beat. Each bound is safe: pruning by it never changes the plans.

#include "model/step/step.h"

namespace autotune {

// Of both passes of one micro-batch through a block.
struct BlockTimes {
  Seconds gpu_s = 0;
  Seconds host_s = 0;
  Seconds dp_s = 0;
};

class Bounds {
 public:
  explicit Bounds(const Problem& problem, bool may_offload = false);

  // The mean of the stages' work and of their waits at the step's two ends.
  [[nodiscard]] Seconds time(const Layout& layout, const LayerCosts& costs,
                             std::span<const double> waited_for) const;

  // For every split, however uneven.
  [[nodiscard]] Seconds time(const Layout& layout, const LayerCosts& costs) const;

  // For one split: the stage whose work and waits are the longest.
  [[nodiscard]] Seconds time(const Layout& layout, const LayerCosts& costs,
                             const Chunks& chunks) const;

  // The stages' mean work, from the blocks' sums alone: weaker, and much quicker.
  [[nodiscard]] Seconds time(const Layout& layout, const PricedBlocks& blocks) const;
  [[nodiscard]] Seconds time(const Layout& layout, std::span<const BlockTimes> blocks) const;

  // For every split too: whole layers cannot be shared out evenly, and one stage has the heads.
  [[nodiscard]] Seconds time_of_fullest(const Layout& layout, const LayerCosts& costs) const;

  // What a step takes besides any of those: to start and send each chunk's micro-batches, and the
  // host's and the optimizer's work at its end.
  [[nodiscard]] Seconds overhead(PricedStages& stages) const;

  // By how much filling and draining the pipeline must lengthen that mean, under any split.
  [[nodiscard]] double stretch(const Layout& layout) const;

  // For every ep, etp, pp and zero_stage: the state spread over all GPUs, or the hungriest
  // operator.
  [[nodiscard]] double memory_of_slice(const PricedBlocks& blocks) const;

  // The mean of the stages' memory before any micro-batch.
  [[nodiscard]] double state(const Layout& layout, const PricedBlocks& blocks) const;

  // Whether that fits, and the mean of what the nodes offload of it too.
  [[nodiscard]] bool state_can_fit(const Layout& layout, const PricedBlocks& blocks) const;

  // The state of the routed experts alone, of which one block has these.
  [[nodiscard]] double state(const Layout& layout, int block, const Parameters& experts) const;

  // Whether the stages have room for the model's commonest layers, with their state and with the
  // activations of the micro-batches in flight.
  [[nodiscard]] bool layers_can_fit(const Layout& layout, double layer_state,
                                    const LayerCosts& costs) const;
  // The same under recomputed modules, from the operators alone and so much sooner.
  [[nodiscard]] bool layers_can_fit(const Layout& layout, double layer_state,
                                    const PricedBlocks& blocks, Modules recomputed) const;
  [[nodiscard]] double layer_state(const Layout& layout, const PricedBlocks& blocks) const;

  // The same for a given split, whose stages' state `step` has.
  [[nodiscard]] bool split_can_fit(const Layout& layout, const Chunks& chunks, const Step& step,
                                   const LayerCosts& costs) const;

  // The fewest layers of each chunk that must be recomputed for that to hold.
  [[nodiscard]] int fewest_recomputed(const Layout& layout, const Chunks& chunks, const Step& step,
                                      const LayerCosts& plain, const LayerCosts& whole) const;

  // What a stage computes more for each micro-batch under `costs` than under `plain`.
  static Seconds extra_work(LayerCounts layers, const LayerCosts& plain, const LayerCosts& costs);

  // The same for recomputing whole layers, this many in each chunk.
  static Seconds extra_work(const Chunks& chunks, const Pipeline& pipeline, int stage, int layers,
                            const LayerCosts& plain, const LayerCosts& whole);

  [[nodiscard]] double room() const { return room_; }

 private:
  // The bytes that each micro-batch in flight on a stage must give up.
  [[nodiscard]] double excess(const Chunks& chunks, const Step& step, const LayerCosts& costs,
                              int stage) const;
  [[nodiscard]] bool has_room(const Layout& layout, double layer_state, double kept) const;
  // A step, from the work of one micro-batch through the whole model.
  [[nodiscard]] Seconds spread(const Layout& layout, Seconds work) const;
  template <class TimesOf>
  Seconds time_of_blocks(const Layout& layout, TimesOf times_of) const;

  const Problem& problem_;
  std::vector<int> layers_;  // of the whole model, by kind
  int commonest_;            // of the kinds in the body
  std::vector<int> one_commonest_;
  double room_;  // the capacity less the margin
  double straggling_;
  double least_state_;
};

}  // namespace autotune
