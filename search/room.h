#pragma once

// What no layout can fit in. Each bound is safe: pruning by it never changes the plans.

#include "model/step/step.h"

namespace autotune {

// A stage needs more than its tensors: the allocator's slack, and a margin for the model's error.
// So each byte counts here with the least that it adds to the need.
class Room {
 public:
  // With `safe_only`, a tight layout counts as one that does not fit.
  Room(const Problem& problem, bool may_offload, bool safe_only);

  // The kind of layer that the model has most of.
  [[nodiscard]] int commonest() const { return commonest_; }

  // For every ep, etp, pp and zero_stage: the state spread over all GPUs, and the hungriest
  // operator.
  [[nodiscard]] bool holds_slice(const PricedBlocks& blocks) const;

  // The mean of the stages' bytes before any micro-batch.
  [[nodiscard]] double state(const Layout& layout, const PricedBlocks& blocks) const;

  // Whether that fits, and the mean of what the nodes offload of it too.
  [[nodiscard]] bool holds_state(const Layout& layout, const PricedBlocks& blocks) const;

  // The bytes of the routed experts' state alone, of which one block has these; and the most that
  // can fit.
  [[nodiscard]] double state(const Layout& layout, int block, const Parameters& experts) const;
  [[nodiscard]] double most_state() const;

  // The state that each part of the model brings to a stage, under any split and schedule.
  struct Part {
    double allocated = 0;
    double frozen = 0;  // of that
  };
  struct Needs {
    Part layer;    // one of the commonest
    Part buffers;  // beside them, if the stage has any
    Part embedding;
    Part head;
    double outside = 0;
  };
  [[nodiscard]] Needs needs(const Layout& layout, const PricedBlocks& blocks) const;

  // What one more of the commonest layers needs on a stage, if a micro-batch keeps `kept` in it.
  [[nodiscard]] double layer_need(const Pipeline& pipeline, int stage, const Needs& needs,
                                  double kept) const;

  // Whether the stages have room for the model's commonest layers, with their state and with the
  // activations of the micro-batches in flight.
  [[nodiscard]] bool holds_layers(const Layout& layout, const Needs& needs,
                                  const LayerCosts& costs) const;
  // The same under recomputed modules, from the operators alone and so much sooner.
  [[nodiscard]] bool holds_layers(const Layout& layout, const Needs& needs,
                                  const PricedBlocks& blocks, Modules recomputed) const;

  // The same for a given split, whose stages' state `step` has.
  [[nodiscard]] bool holds_split(const Chunks& chunks, const Step& step,
                                 const LayerCosts& costs) const;

  // The fewest layers of each chunk that must be recomputed for that to hold.
  [[nodiscard]] int fewest_recomputed(const Chunks& chunks, const Step& step,
                                      const LayerCosts& plain, const LayerCosts& whole) const;

 private:
  [[nodiscard]] double need_of(const Part& part) const;
  // The bytes that each micro-batch in flight on a stage must give up.
  [[nodiscard]] double excess(const Chunks& chunks, const Step& step, const LayerCosts& costs,
                              int stage) const;
  [[nodiscard]] bool holds_layers(const Layout& layout, const Needs& needs, double kept) const;

  const Problem& problem_;
  std::vector<int> layers_;  // of the whole model, by kind
  int commonest_;
  double room_;      // the capacity less the margin
  double of_state_;  // the margin, as a share of the state that is not frozen
  double of_kept_;   // what a byte in flight needs
  double least_state_;
};

}  // namespace autotune
