#pragma once

// Megatron's 1F1B, with the closed forms that keep the search fast.

#include "model/pipeline/schedule.h"

namespace autotune {

class OneFOneB final : public Schedule {
 public:
  [[nodiscard]] std::vector<Pass> order(const Pipeline& pipeline, int stage) const override;
  [[nodiscard]] int round(const Pipeline& pipeline) const override {
    return pipeline.vpp > 1 ? pipeline.pp : 1;
  }
  [[nodiscard]] bool overlaps_sends(const Pipeline& pipeline) const override {
    return pipeline.vpp > 1;
  }
  // A chunk's gradients are reduced during its last micro-batch, and the chunks that follow.
  [[nodiscard]] double hiding_passes(const Pipeline& pipeline) const override {
    return ((pipeline.vpp - 1.0) * pipeline.pp + 1) / pipeline.vpp;
  }
  [[nodiscard]] int warmup_passes(const Pipeline& pipeline, int stage) const override;
  [[nodiscard]] Usage peak_in_flight(const Pipeline& pipeline, int stage, const ChunkCosts& chunks,
                                     WalkStorage& storage) const override;
  // A long step's steady state is extended from that of a shorter one.
  void finish_times(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish,
                    WalkStorage& storage) const override;
  [[nodiscard]] int least_in_flight(const Pipeline& pipeline, int stage) const override;
  [[nodiscard]] bool waits_at_both_ends() const override { return true; }
  int earliest_finish(const Pipeline& pipeline, ChunkTimes chunks,
                      std::span<Seconds> finish) const override;
};

}  // namespace autotune
