#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "model/split.h"
#include "model/unit_cost.h"

namespace autotune {

// The units of each chunk of a split, and of each stage. No shard changes them.
class Chunks {
 public:
  Chunks(const Model& model, Split split, int pp);

  [[nodiscard]] const Split& split() const { return split_; }
  [[nodiscard]] int largest() const { return largest_; }  // the layers of the fullest chunk
  [[nodiscard]] const PerUnit<int>& on_stage(int stage) const { return stages_[stage]; }

  // Calls visit(unit, times, recomputed) in running order. The first `recomputed_layers` of each
  // chunk are recomputed, and MTP layers only if all others are, as in Megatron.
  template <class Visit>
  void for_each_unit(int chunk, int recomputed_layers, Visit visit) const {
    const bool all = recomputed_layers > 0 && recomputed_layers >= largest_;
    for (int i = starts_[chunk]; i < starts_[chunk + 1]; ++i) {
      const auto [unit, times] = runs_[i];
      int recomputed = all && unit == Unit::mtp ? times : 0;
      if (is_layer(unit)) {
        recomputed = std::min(times, recomputed_layers);
        recomputed_layers -= recomputed;
      }
      if (recomputed > 0) visit(unit, recomputed, true);
      if (recomputed < times) visit(unit, times - recomputed, false);
    }
  }

 private:
  struct Run {
    Unit unit;
    int times;
  };

  Split split_;
  int largest_ = 0;
  std::vector<Run> runs_;
  std::vector<int> starts_;
  std::vector<PerUnit<int>> stages_;
};

}  // namespace autotune
