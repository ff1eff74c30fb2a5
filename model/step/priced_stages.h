#pragma once

#include <optional>
#include <vector>

#include "model/step/sends.h"
#include "model/step/step_end.h"

namespace autotune {

struct PricedStage {
  StageState state;
  StepEnd end;
};

// What a stage holds, and does at the step's end, follows from how many layers of each kind it has.
// The splits of one layout, at every vpp, have few such counts between them.
class PricedStages {
 public:
  // The arguments must outlive their use. Only the layout's vpp and schedule may change meanwhile.
  void reset(const Problem& problem, const Layout& layout, const Placements& placements,
             const PricedBlocks& blocks);

  // Valid until the next call.
  const PricedStage& with(LayerCounts layers);
  SendTimes sends();

  [[nodiscard]] const Layout& layout() const { return *layout_; }
  [[nodiscard]] const Placements& placements() const { return *placements_; }
  [[nodiscard]] const PricedBlocks& blocks() const { return *blocks_; }

 private:
  const Problem* problem_ = nullptr;
  const Layout* layout_ = nullptr;
  const Placements* placements_ = nullptr;
  const PricedBlocks* blocks_ = nullptr;
  std::optional<SendTimes> sends_;
  std::vector<PricedStage> stages_;
  std::vector<int> counts_;  // by stage and kind
};

}  // namespace autotune
