#pragma once

// Ways to split a model's layers over pp * vpp chunks.

#include <vector>

#include "model/rules.h"

namespace autotune {

class Splitter {
 public:
  Splitter(const Problem& problem, const LayoutChoices& choices);

  // The legal splits that the choices admit. The first is the default: the even one if there is
  // one, and otherwise the one whose busiest stage has the fewest FLOPs.
  [[nodiscard]] std::vector<Split> splits(int pp, int vpp, OnRefusal on) const;

  // Those of layout.pipeline_layout.
  [[nodiscard]] const std::vector<Split>& written() const { return written_; }

 private:
  [[nodiscard]] std::vector<Split> balanced(int pp, int vpp) const;
  [[nodiscard]] Split with_end_chunks(int pp, int vpp, int first, int last) const;
  [[nodiscard]] bool ends_agree(const Split& split, int pp, OnRefusal on) const;

  const Problem& problem_;
  const LayoutChoices& choices_;
  std::vector<Split> written_;
  double tail_;  // the FLOPs of the head and the MTP layers, in layers
};

}  // namespace autotune
