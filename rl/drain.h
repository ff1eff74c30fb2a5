#pragma once

// A batch of requests that all arrive at once, and drain from an engine's replicas.

#include <functional>
#include <vector>

#include "model/core/quantities.h"
#include "rl/lengths.h"

namespace autotune {

struct DrainEngine {
  int max_batch = 0;
  double cache_tokens = 0;
  double request_tokens = 0;  // what a request takes of them besides its own
  int prompt_tokens = 0;
  Seconds prefill_token_s = 0;
  // With so many requests, which have `context` tokens each on average.
  std::function<Seconds(double requests, double context)> step_s;
};

// Of the replica that ends last.
struct Drained {
  Seconds seconds = 0;
  Seconds half_s = 0;    // until half of its requests have ended
  double longest = 0;    // of all responses
  double cache_use = 0;  // what its first max_batch requests would hold at most, over the cache
};

// The lengths that stand for a step's rollouts: several batches, which may be smaller than those.
struct Sample {
  Sample(const Lengths& lengths, int all_rollouts);

  int rollouts;
  std::vector<std::vector<int>> batches;
};

// A replica admits requests in order while its cache has room. When their growth fills it, the
// newest gives way, and is later computed again. The cache must hold the longest request.
Drained drain(const DrainEngine& engine, const Sample& sample, int replicas);

}  // namespace autotune
