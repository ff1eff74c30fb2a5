#pragma once

// The splits of a model's layers over pp * vpp chunks that need no prices: those that the job
// gives, or else those by count. balancer.h has those by cost.

#include <vector>

#include "model/rules/rules.h"

namespace autotune {

// Whether the job says how to split, so that nothing is balanced.
inline bool splits_are_listed(const LayoutChoices& choices) {
  return !choices.pipeline_layout.empty() || !choices.first_stage_layers.empty() ||
         !choices.last_stage_layers.empty();
}

class Splitter {
 public:
  Splitter(const Problem& problem, const LayoutChoices& choices);

  // The legal splits that the choices admit. The even one, if there is one, comes first.
  [[nodiscard]] std::vector<Split> splits(const Pipeline& pipeline, OnRefusal on) const;

  // Those of layout.pipeline_layout.
  [[nodiscard]] const std::vector<Split>& written() const { return written_; }

 private:
  [[nodiscard]] std::vector<Split> balanced(const Pipeline& pipeline) const;
  [[nodiscard]] Split with_end_chunks(const Pipeline& pipeline, int first, int last) const;
  [[nodiscard]] bool ends_agree(const Split& split, const Pipeline& pipeline, OnRefusal on) const;

  const Problem& problem_;
  const LayoutChoices& choices_;
  std::vector<Split> written_;
  double tail_;  // the FLOPs of the head and the MTP layers, in layers
};

}  // namespace autotune
