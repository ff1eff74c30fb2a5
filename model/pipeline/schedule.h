#pragma once

// A schedule says which stage has each chunk, and in which order a stage runs its passes. All else
// follows from those by a walk, unless the schedule knows a closed form.

#include <any>
#include <compare>
#include <span>
#include <vector>

#include "model/cost/layer_cost.h"

namespace autotune {

class Schedule;
const Schedule& one_f_one_b();  // interleaved if vpp > 1
// Without `may_defer`, DualPipeV runs each backward pass whole.
const Schedule& schedule_of(PipelineSchedule kind, bool may_defer = true);

struct Pipeline {
  int pp = 1;
  int vpp = 1;
  int micro_batches = 1;
  const Schedule* schedule = &one_f_one_b();
  int round = 0;  // in a step that stands for a longer one, the period of that one

  [[nodiscard]] int chunks() const { return pp * vpp; }
  // Chunks are numbered in the model's order. `index` counts a stage's own, from 0 to vpp - 1.
  [[nodiscard]] int stage_of(int chunk) const;
  [[nodiscard]] int chunk_on(int stage, int index) const;
  auto operator<=>(const Pipeline&) const = default;
};

inline Pipeline pipeline_of(const Layout& layout, int micro_batches = 1) {
  return {layout.pp, layout.vpp, micro_batches, &schedule_of(layout.schedule)};
}
inline Pipeline pipeline_of(const Problem& problem, const Layout& layout) {
  return {layout.pp, layout.vpp, problem.micro_batches(layout),
          &schedule_of(layout.schedule, problem.spec().defers_weights)};
}

// What a backward pass computes.
enum class Gradients { both, input, weights };

struct Pass {
  bool backward = false;
  int chunk = 0;  // among the stage's own
  int micro_batch = 0;
  Gradients gradients = Gradients::both;
  bool paired = false;  // a forward pass, whose output leaves only when the next pass has ended
};

// One micro-batch through one chunk.
struct ChunkTime {
  Seconds forward_s = 0;
  Seconds backward_s = 0;
  Seconds send_s = 0;     // to the next chunk, or back from it, while both stages go on computing
  Seconds weights_s = 0;  // the part of backward_s that a schedule may put off
  Seconds rerun_s = 0;    // what it takes besides, if it is put off

  [[nodiscard]] Seconds of(const Pass& pass) const {
    if (!pass.backward || pass.gradients == Gradients::both)
      return pass.backward ? backward_s : forward_s;
    return pass.gradients == Gradients::input ? backward_s - weights_s : weights_s + rerun_s;
  }
};
using ChunkTimes = std::span<const ChunkTime>;

// What one micro-batch costs in each chunk. Chunks of one makeup have the same layers.
struct ChunkCosts {
  std::span<const int> makeups;       // by chunk
  std::span<const PassCost> passes;   // by makeup, like `splits`
  std::span<const SplitCost> splits;  // read only if the schedule defers weights

  [[nodiscard]] const PassCost& pass(int chunk) const { return passes[makeups[chunk]]; }
  [[nodiscard]] const SplitCost& split(int chunk) const { return splits[makeups[chunk]]; }
};

// What a stage computes for one micro-batch.
Seconds stage_work(const Pipeline& pipeline, ChunkTimes chunks, int stage);

// What the schedules keep from one walk to the next. Not for several threads.
struct WalkStorage {
  std::any walks;
  std::any closed_form;
  std::any footprints;
};

class Schedule {
 public:
  Schedule() = default;
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;
  virtual ~Schedule() = default;

  // Everything that a stage runs in a step.
  [[nodiscard]] virtual std::vector<Pass> order(const Pipeline& pipeline, int stage) const = 0;

  // By default the chunks loop over the stages.
  [[nodiscard]] virtual int stage_of(const Pipeline& pipeline, int chunk) const {
    return chunk % pipeline.pp;
  }
  [[nodiscard]] virtual int chunk_on(const Pipeline& pipeline, int stage, int index) const {
    return index * pipeline.pp + stage;
  }

  // Whether any backward pass is split.
  [[nodiscard]] virtual bool defers_weights() const { return false; }
  // Once the pipeline is full, its order repeats with every so many micro-batches.
  [[nodiscard]] virtual int period(const Pipeline& pipeline) const { return pipeline.pp; }
  // A step's micro-batches must be a multiple of it.
  [[nodiscard]] virtual int round(const Pipeline& /*pipeline*/) const { return 1; }
  // Whether a stage can compute while it sends, in a framework that lets it.
  [[nodiscard]] virtual bool overlaps_sends(const Pipeline& /*pipeline*/) const { return false; }
  // How many of a stage's passes, on each of its chunks, its last reduction can run beside.
  [[nodiscard]] virtual double hiding_passes(const Pipeline& pipeline) const {
    return 1.0 / pipeline.vpp;
  }
  // The forward passes that a stage runs before the one that precedes its first backward pass.
  [[nodiscard]] virtual int warmup_passes(const Pipeline& pipeline, int stage) const;

  // The most that the micro-batches in flight occupy on a stage at any moment of a step.
  [[nodiscard]] virtual Usage peak_in_flight(const Pipeline& pipeline, int stage,
                                             const ChunkCosts& chunks, WalkStorage& storage) const;
  // When each stage ends its last pass. The first stage counts as the last to end.
  virtual void finish_times(const Pipeline& pipeline, ChunkTimes chunks, std::span<Seconds> finish,
                            WalkStorage& storage) const;

  // Bounds, for the search. The defaults hold for any order.

  // At some moment the stage holds at least this many micro-batches in every one of its chunks.
  [[nodiscard]] virtual int least_in_flight(const Pipeline& /*pipeline*/, int /*stage*/) const {
    return 1;
  }
  // Whether a stage idles while the earlier ones run the first forward pass and the last backward
  // one.
  [[nodiscard]] virtual bool waits_at_both_ends() const { return false; }
  // No stage ends earlier. Returns the one whose work decides the first stage's bound.
  virtual int earliest_finish(const Pipeline& pipeline, ChunkTimes chunks,
                              std::span<Seconds> finish) const;
};

inline int Pipeline::stage_of(int chunk) const { return schedule->stage_of(*this, chunk); }
inline int Pipeline::chunk_on(int stage, int index) const {
  return schedule->chunk_on(*this, stage, index);
}

// What a schedule keeps in its storage, made on the first walk.
template <class Kept>
Kept& kept_in(std::any& storage) {
  auto* kept = std::any_cast<Kept>(&storage);
  return kept != nullptr ? *kept : storage.emplace<Kept>();
}

}  // namespace autotune
