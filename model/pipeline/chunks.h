#pragma once

#include <algorithm>
#include <vector>

#include "model/pipeline/split.h"

namespace autotune {

// The layers of each chunk of a split, and of each stage. No other key of a layout changes them.
class Chunks {
 public:
  Chunks(const Problem& problem, Split split, const Pipeline& pipeline);

  [[nodiscard]] const Split& split() const { return split_; }
  [[nodiscard]] int largest() const { return largest_; }  // the layers of the fullest chunk
  [[nodiscard]] int stage_of(int chunk) const { return chunks_[chunk].stage; }
  // By chunk. Those of one makeup have the same layers.
  [[nodiscard]] std::span<const int> makeups() const { return makeups_; }
  [[nodiscard]] std::span<const int> first_of_makeups() const { return firsts_; }
  // How many of the stage's chunks have each makeup.
  [[nodiscard]] std::span<const int> makeups_on(int stage) const {
    return {&makeup_counts_[stage * firsts_.size()], firsts_.size()};
  }
  [[nodiscard]] LayerCounts on_stage(int stage) const { return {&counts_[stage * kinds_], kinds_}; }

  // Calls visit(kind, times, recomputed) in running order. The first `recomputed_layers` of each
  // chunk are recomputed, and MTP layers only if all others are, as in Megatron. So are an
  // encoder's.
  template <class Visit>
  void for_each_run(int chunk, int recomputed_layers, Visit visit) const {
    const bool all = recomputed_layers > 0 && recomputed_layers >= largest_;
    for (int i = chunks_[chunk].first_run; i < chunks_[chunk].end_run; ++i) {
      const auto [kind, place, times] = runs_[i];
      int recomputed = all && (place == Place::mtp || place == Place::encoder) ? times : 0;
      if (place == Place::body) {
        recomputed = std::min(times, recomputed_layers);
        recomputed_layers -= recomputed;
      }
      if (recomputed > 0) visit(kind, recomputed, true);
      if (recomputed < times) visit(kind, times - recomputed, false);
    }
  }

 private:
  struct Run {  // of like layers
    int kind;
    Place place;
    int times;
    bool operator==(const Run&) const = default;
  };
  struct Chunk {
    int first_run;
    int end_run;
    int stage;
  };

  void find_makeups(int pp);

  Split split_;
  std::size_t kinds_;
  int largest_ = 0;
  std::vector<Run> runs_;
  std::vector<Chunk> chunks_;
  std::vector<int> counts_;  // by stage and kind
  std::vector<int> makeups_;
  std::vector<int> firsts_;
  std::vector<int> makeup_counts_;
};

}  // namespace autotune
