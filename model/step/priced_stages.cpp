#include "model/step/priced_stages.h"

#include <algorithm>
#include <functional>

namespace autotune {

void PricedStages::reset(const Problem& problem, const Layout& layout, const Placements& placements,
                         const PricedBlocks& blocks) {
  problem_ = &problem;
  layout_ = &layout;
  placements_ = &placements;
  blocks_ = &blocks;
  sends_.reset();
  stages_.clear();
  counts_.clear();
}

const PricedStage& PricedStages::with(LayerCounts layers) {
  for (std::size_t index = stages_.size(); index-- > 0;) {
    if (std::equal(layers.begin(), layers.end(), &counts_[index * layers.size()], std::equal_to()))
      return stages_[index];
  }
  const StageState state = stage_state(*problem_, *layout_, *blocks_, layers);
  stages_.push_back({state, step_end(*problem_, *layout_, *placements_, state)});
  counts_.insert(counts_.end(), layers.begin(), layers.end());
  return stages_.back();
}

SendTimes PricedStages::sends() {
  if (!sends_) sends_ = send_times(*problem_, *layout_, *placements_);
  return *sends_;
}

}  // namespace autotune
