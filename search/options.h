#pragma once

// The keys of a layout that are not sizes.

#include <vector>

#include "model/pipeline/chunks.h"
#include "model/rules/rules.h"

namespace autotune {

// A `group` numbers the values of the keys that the user listed. The search keeps the best plan of
// each group, so that every listed value can appear.

// A value for each key that the search has no loop for.
struct Variant {
  static constexpr int kOneDomain = -1;  // as shard_size: the ranks that share NVLink
  Layout values;
  int lone_stage = 0;  // the least on one rank, where only offload has a use for the later stages
  bool pipeline_inverts_resharding = false;  // so that the default comes first at every pp
  bool sizes_buckets = false;                // DeepSpeed's keys may differ from their defaults
  int group = 0;

  // A key that means nothing at the layout's sizes gets its neutral value.
  void apply_to(Layout& layout, const Problem& problem) const;
};

// Legal or not, the default first.
std::vector<Variant> variants_of(const Problem& problem, const LayoutChoices& choices);

struct RecomputeOption {
  static constexpr int kAll = 0;
  static constexpr int kAny = -1;  // the search tries each number

  Recompute mode = Recompute::none;
  Modules modules = 0;
  int stage_layers = kAll;  // with full
  int group = 0;

  // The fewest and the most layers of each chunk that are recomputed.
  [[nodiscard]] std::pair<int, int> chunk_layers(int vpp, int largest_chunk) const;
  void apply_to(Layout& layout, int layers_per_chunk) const;
};

// Throws if the three recompute keys contradict each other. Unless `searching`, an open key takes
// its default.
std::vector<RecomputeOption> recompute_options(const Problem& problem, const LayoutChoices& choices,
                                               bool searching);

}  // namespace autotune
