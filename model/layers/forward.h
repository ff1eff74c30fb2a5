#pragma once

#include <algorithm>

#include "model/layers/operator.h"

namespace autotune {

// Where nothing is kept for a backward pass, an operator holds only its input and its output.
inline double largest_pair(const Operators& block) {
  double most = 0;
  double input = 0;
  for (const Operator& op : block) {
    const auto* pass = std::get_if<Elementwise>(&op.work);
    const double output = std::max(op.kept, op.forward_transient);
    if ((pass != nullptr && pass->kernels == 0) || output == 0) continue;
    most = std::max(most, input + output);
    input = output;
  }
  return most;
}

}  // namespace autotune
