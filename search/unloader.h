#pragma once

// Moves layers off the stages of a pipeline that have no room for them.

#include <optional>
#include <vector>

#include "search/options.h"
#include "search/room.h"

namespace autotune {

// It keeps its storage from one pipeline to the next. Not for several threads.
class Unloader {
 public:
  explicit Unloader(const Problem& problem) : problem_(problem), step_(problem) {}

  // The arguments must outlive their use.
  void set_start(const Room& room, PricedStages& stages, const Room::Needs& needs,
                 const Chunks& start);

  // A split near the start in which every stage is safe, when the option recomputes all that it
  // may. Returns nothing if the start is one, or if none is found.
  std::optional<Chunks> unload(const RecomputeOption& option, const LayerCosts& kept,
                               const LayerCosts& whole);

 private:
  struct Stage {
    double layer_bytes = 0;  // at least, for one more
    double spare = 0;        // in such layers; negative if the stage is not safe
    bool gave = false;       // and so takes nothing back
    Seconds work_s = 0;
  };

  bool measure_spare();
  [[nodiscard]] bool has_takers() const;
  bool move_layers(Seconds layer_s, Split& split);
  bool move_layer(int giver, Seconds layer_s, Split& split);

  const Problem& problem_;
  const Room* room_ = nullptr;
  PricedStages* priced_ = nullptr;
  const Room::Needs* needs_ = nullptr;
  const Chunks* start_ = nullptr;
  Step step_;
  bool at_start_ = false;  // step_ has that split
  bool roomy_ = false;     // it is safe without recomputation, and so needs none
  std::vector<Stage> stages_;
  std::vector<Seconds> chunks_s_;  // the passes of each
};

}  // namespace autotune
