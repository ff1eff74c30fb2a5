#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/estimate.h"

namespace autotune {

// Told of a long task's work, often, on the caller's thread: `done` of `total` things, which `what`
// names, such as "points". A task may go through several kinds. To stop it, throw.
using Progress = std::function<void(std::string_view what, std::size_t done, std::size_t total)>;

struct SearchOptions {
  int top = 10;          // plans to return
  int threads = 0;       // 0: every core. The result does not depend on it.
  bool prune = true;     // false prices every layout; the plans are the same
  bool advise = true;    // false skips the extra searches behind `faster` and `suggestions`
  std::stop_token stop;  // a request ends the search with an Error of the kind `cancelled`
};

// A nearby job that fits, or that runs much better.
struct Suggestion {
  std::string key;  // "cluster.gpus", or seq_len, global_batch or vision_gpus of "training."
  int value = 0;
  Estimate best;
};

// Keys that make the job fit on the GPUs that it has.
struct Remedy {
  std::vector<std::string> settings;  // as after --set, such as "training.lora.rank=16"
  bool changes_training = false;      // the run would learn something else
  std::string effect;                 // a phrase on what changes
  Estimate best;
};

struct SearchResult {
  std::int64_t candidates = 0;  // legal layouts in the space, priced or ruled out by a bound
  // Those with an oom_risk of 2% or less, and then the tight ones. Each part is ordered by expected
  // throughput, (1 - oom_risk) / step_s.
  std::vector<Estimate> plans;

  // The fastest tight plan, if it takes at least 1% less time than a safe first plan.
  std::optional<Estimate> faster;

  // If nothing fits: the layout that needs the least memory. Its notes say what overflows. In
  // serving, also the one nearest to the targets if none meets them.
  std::optional<Estimate> closest;
  std::vector<Suggestion> suggestions;

  std::optional<Estimate> current;  // of the job's `current` layout

  std::vector<Remedy> remedies;  // if no plan is safe without offload; the mildest first

  // The search turned to offload because no plan was safe without it, and not just for speed.
  bool needs_offload = false;
};

}  // namespace autotune
