#pragma once

#include <map>
#include <memory>

#include "autotune/estimator.h"
#include "model/step/step.h"
#include "search/resolve.h"

namespace autotune {

// The figures of one pinned layout after another. Layouts share the prices of their blocks and
// their chunks, as in a search.
class LayoutPricer {
 public:
  explicit LayoutPricer(Problem settled_problem);
  LayoutPricer(const LayoutPricer&) = delete;
  LayoutPricer& operator=(const LayoutPricer&) = delete;

  // No key may list several values. Throws if the layout is illegal.
  Figures figures(const LayoutChoices& choices);

 private:
  struct Prices {
    PricedBlocks blocks;
    std::map<Modules, LayerCosts> kept;
    LayerCosts recomputed;
  };

  const std::vector<Variant>& variants_for(const LayoutChoices& choices);
  Prices& prices_for(const Layout& layout, const Placements& placements);
  const Chunks& chunks_for(const Resolved& resolved);
  const RecomputeOption& recomputation_for(const LayoutChoices& choices);
  void set_layout(const LayoutChoices& choices);

  Problem problem_;
  double step_flops_;
  std::vector<std::pair<LayoutChoices, std::vector<Variant>>> variants_;
  std::map<std::array<int, 8>, Prices> prices_;
  std::map<std::array<int, 3>, Chunks> chunks_;
  std::map<std::array<std::int64_t, 4>, RecomputeOption> recomputations_;

  // The last layout, and what its step is set up with; no prices if it was refused.
  LayoutChoices choices_;
  Resolved resolved_;
  Prices* current_ = nullptr;
  Step step_{problem_};
};

}  // namespace autotune
