#pragma once

// DeepSpeed's stage 3 knows no layers. It fetches one matrix after another, as far ahead as its
// limit on gathered weights allows.

#include <algorithm>

#include "model/transfer.h"

namespace autotune {

// DeepSpeed's defaults, in parameters. Tensors under its persistence threshold of 1e5 (norms,
// biases) are never sharded, and too few to count.
inline constexpr double kDeepSpeedBucket = 5e8;  // of gradients
inline constexpr double kLiveParameters = 1e9;   // it prefetches while fewer are gathered

// The weights of linear layers, tensor by tensor.
struct Linears {
  double count = 0;
  double largest = 0;    // parameters
  double oversized = 0;  // parameters in those that alone reach kLiveParameters

  static Linears of(double count, double parameters_each) {
    return {count, parameters_each,
            parameters_each >= kLiveParameters ? count * parameters_each : 0};
  }
  void add(const Linears& other, double times) {
    count += times * other.count;
    largest = std::max(largest, other.largest);
    oversized += times * other.oversized;
  }
};

// What a unit's passes exchange with the other shards.
struct UnitTransfers {
  StateTransfers shards;
  StateTransfers regathers;  // after the unit is recomputed, for its backward pass
  double waited = 0;         // the share of each gather that nothing runs beside
};

// `whole` moves the unit's `parameters` in one call of each kind, at `element` bytes each. Without
// `frees`, the limits are lifted.
UnitTransfers fetch_by_matrix(const StateTransfers& whole, double parameters,
                              const Linears& linears, double element, bool frees);

// The most parameters that are gathered at once, in a model that has more.
double most_live(double largest_matrix, double table);

}  // namespace autotune
