#pragma once

// What time no split of the layers can beat. Each bound is safe: pruning by it never changes the
// plans.

#include "model/step/step.h"

namespace autotune {

// Of both passes of one micro-batch through a block.
struct BlockTimes {
  Seconds gpu_s = 0;
  Seconds host_s = 0;
  Seconds dp_s = 0;
};

// Of the kinds of layer in the body.
int commonest_kind(const Problem& problem);

double sum_over(const auto& layers, const LayerCosts& costs, auto amount) {
  double sum = 0;
  for (std::size_t kind = 0; kind < costs.size(); ++kind)
    sum += layers[kind] * amount(costs[kind].pass);
  return sum;
}

class Bounds {
 public:
  explicit Bounds(const Problem& problem);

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

  // The least of the stages' mean, under any split.
  [[nodiscard]] StepEnd mean_end(const Layout& layout, const Placements& placements,
                                 const PricedBlocks& blocks) const;

  struct Overhead {
    // What a step takes besides any of the bounds here: to start and send each chunk's
    // micro-batches, and at its end the host's and the optimizer's work and the weights' gather.
    Seconds always_s = 0;
    // One more such bound. A stage may reduce its gradients while the pipeline drains, so this
    // counts no wait.
    Seconds until_reduced_s = 0;
  };
  [[nodiscard]] Overhead overhead(PricedStages& stages, const LayerCosts& plain,
                                  const StepEnd& end) const;

  // By how much filling and draining the pipeline must lengthen that mean, under any split.
  [[nodiscard]] double stretch(const Layout& layout) const;

  // What a stage computes more for each micro-batch under `costs` than under `plain`.
  static Seconds extra_work(LayerCounts layers, const LayerCosts& plain, const LayerCosts& costs);

  // The same for recomputing whole layers, this many in each chunk.
  static Seconds extra_work(const Chunks& chunks, const Pipeline& pipeline, int stage, int layers,
                            const LayerCosts& plain, const LayerCosts& whole);

 private:
  // A step, from the work of one micro-batch through the whole model.
  [[nodiscard]] Seconds spread(const Layout& layout, Seconds work) const;
  template <class TimesOf>
  Seconds time_of_blocks(const Layout& layout, TimesOf times_of) const;

  const Problem& problem_;
  std::vector<int> layers_;  // of the whole model, by kind
  int commonest_;
  double straggling_;
};

}  // namespace autotune
