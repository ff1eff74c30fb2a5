#pragma once

#include "model/step/step.h"

namespace autotune {

// One legal layout, taken from its operators to its step.
class PricedLayout {
 public:
  PricedLayout(const Problem& problem, Layout layout, const Split& split)
      : problem_(problem),
        layout_(std::move(layout)),
        placements_(place_groups(problem.cluster, layout_)),
        chunks_(problem, split, pipeline_of(layout_)),
        blocks_(problem),
        step_(problem) {
    blocks_.update(layout_, placements_);
    price_step();
  }
  PricedLayout(const PricedLayout&) = delete;
  PricedLayout& operator=(const PricedLayout&) = delete;

  // After the problem's calibration has changed.
  void reprice() {
    blocks_.reprice(layout_, placements_);
    price_step();
  }

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] const Placements& placements() const { return placements_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const Chunks& chunks() const { return chunks_; }
  [[nodiscard]] const PricedBlocks& blocks() const { return blocks_; }
  [[nodiscard]] const LayerCosts& kept_costs() const { return kept_; }
  Step& step() { return step_; }

 private:
  void price_step() {
    kept_ = layer_costs(problem_, layout_, blocks_, recomputed_in(layout_));
    if (layout_.recompute_layers > 0)
      recomputed_ = recomputed_layer_costs(problem_, layout_, blocks_);
    step_.set_split(layout_, placements_, blocks_, chunks_);
    step_.set_recomputation({&kept_, &recomputed_, layout_.recompute_layers / layout_.vpp});
  }

  const Problem& problem_;
  Layout layout_;
  Placements placements_;
  Chunks chunks_;
  PricedBlocks blocks_;
  LayerCosts kept_;
  LayerCosts recomputed_;
  Step step_;
};

}  // namespace autotune
