#pragma once

#include <vector>

namespace autotune {

// A model as a trace of transformers' own code found it.
struct Traced {
  std::vector<int> layers;

  [[nodiscard]] bool empty() const { return layers.empty(); }
  bool operator==(const Traced&) const = default;
};

}  // namespace autotune
