#pragma once

#include "serving/pools.h"

namespace autotune {

// For the CUDA context and graphs, outside the fraction.
inline constexpr double kLeastHeadroom = 1.5 * kGiB;

// One rank of a stage, in whole bytes.
struct ServedMemory {
  double weights = 0;
  double activations = 0;  // at the peak of the warm-up
  double logits = 0;
  double outside = 0;  // PyTorch's allocator
  double free = 0;     // for the cache; below zero if the rest does not fit

  [[nodiscard]] double warmup_peak() const { return weights + activations + logits + outside; }
};

struct Capacity : Pools {
  std::vector<ServedMemory> stages;
  double longest_request = 0;  // up to the problem's most_tokens
  int requests = 0;            // of the load, at once; at most max_batch
};

ServedMemory memory_of(Replica& replica, const ServedStage& stage);

Capacity capacity_of(Replica& replica);

}  // namespace autotune
