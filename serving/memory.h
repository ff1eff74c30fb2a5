#pragma once

#include "serving/replica.h"

namespace autotune {

// One rank of a stage, in whole bytes.
struct ServedMemory {
  double weights = 0;
  double activations = 0;  // at the peak of the warm-up
  double logits = 0;
  double outside = 0;  // PyTorch's allocator
  double free = 0;     // for the cache; below zero if the rest does not fit

  [[nodiscard]] double warmup_peak() const { return weights + activations + logits + outside; }
};

struct Capacity {
  std::vector<ServedMemory> stages;
  std::size_t fullest = 0;  // the stage that sets `blocks`
  double blocks = 0;
  double longest_request = 0;  // up to the problem's most_tokens
  int requests = 0;            // of the load, at once; at most max_batch
};

// From the operators, whatever a profile has measured.
WarmupPeak estimate_warmup(Replica& replica, const ServedStage& stage);

Capacity capacity_of(Replica& replica);

// What a stage's cache takes once its blocks are handed out.
double cache_bytes(const Replica& replica, const Capacity& capacity, std::size_t stage);

}  // namespace autotune
