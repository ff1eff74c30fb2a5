#pragma once

// How much slower than their operators a profile found a model's blocks.

#include <optional>

#include "autotune/layout.h"
#include "model/layers/problem.h"

namespace autotune {

// The rows of a table that price the block. A table's block is the model's last layer, whose rows
// also serve the other layers' attention.
std::optional<TimedLayer> timed_layer(const Towers& towers, int block);

inline GridPoint grid_point(const Training& training, const Layout& layout) {
  return {1.0 * layout.tp, 1.0 * layout.micro_batch, 1.0 * training.seq_len / layout.cp};
}

// From the table of layer times, or else from the baselines.
PassSlowdowns measured_slowdowns(const Problem& problem, const Layout& layout, int block);

}  // namespace autotune
