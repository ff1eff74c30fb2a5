#pragma once

#include <limits>
#include <vector>

#include "autotune/estimate.h"
#include "model/pipeline/chunks.h"
#include "model/step/priced_stages.h"

namespace autotune {

struct Recomputation {
  const LayerCosts* kept = nullptr;        // for layers that are not recomputed whole
  const LayerCosts* recomputed = nullptr;  // for those that are
  int layers_per_chunk = 0;
};

struct Fit {
  double required = 0;  // on the worst stage, with memory_margin
  double headroom = std::numeric_limits<double>::infinity();  // the least of any stage
  double evicted = 0;  // the most of any stage, like `refilled`
  double refilled = 0;
};

// The share by which a pipeline takes longer than its ranks would each on their own.
double straggling_share(const Problem& problem);

// The host's time to start a micro-batch on a chunk.
Seconds chunk_start(const Problem& problem);

// The passes of each stage beside which its state travels.
inline double hiding_passes(const Layout& layout, const Pipeline& pipeline) {
  return layout.dp_overlap ? pipeline.schedule->hiding_passes(pipeline) : 0;
}

// One training step, assembled in the order in which a search varies its parts: set_split, then
// set_recomputation. It keeps its storage from one layout to the next. Not for several threads.
class Step {
 public:
  explicit Step(const Problem& problem) : problem_(&problem) {}

  // The arguments must outlive their use.
  void set_split(const Layout& layout, const Placements& placements, const PricedBlocks& blocks,
                 const Chunks& chunks);
  void set_split(PricedStages& stages, const Chunks& chunks);
  void set_recomputation(const Recomputation& recomputation);

  // Stops at the first stage that needs more than `limit`.
  [[nodiscard]] Fit fit(double limit) const;
  Seconds least_time();  // a lower bound of time(), with this recomputation or with more
  Seconds time();
  Seconds time(const Fit& fit);  // the same, from a fit of every stage

  // What least_time found: the stage that decides it, and a bound that grows by `slope` for each
  // second more that this stage needs for a micro-batch.
  struct Bottleneck {
    int stage = 0;
    Seconds least_s = 0;
    double slope = 0;
  };
  // The reduction's tail is left out, since a longer backward pass can hide more of it.
  [[nodiscard]] Bottleneck bottleneck() const {
    return {bottleneck_, without_reduction(), pipeline_.micro_batches * (1 + straggling_)};
  }

  [[nodiscard]] const StageState& state(int stage) const { return states_[stage]; }
  [[nodiscard]] StageMemory memory(int stage) const;
  [[nodiscard]] Usage kept_by(int stage) const;  // of one micro-batch, between its two passes
  [[nodiscard]] double host_bytes() const;       // of the fullest node
  [[nodiscard]] bool fits_host() const;
  TimeByCause time_by_cause();

  // What follows the first stage's last pass.
  struct Ending {
    Seconds reduction_s = 0;
    TimeByCause afterwards;
  };
  Ending ending();
  [[nodiscard]] const Pipeline& pipeline() const { return pipeline_; }
  const std::vector<ChunkTime>& chunk_times();

 private:
  // The passes of a stage that run beside its gather, and beside its reduction.
  struct Window {
    Seconds forward_s = 0;
    Seconds backward_s = 0;
  };

  void walk();
  [[nodiscard]] ChunkCosts costs() const { return {chunks_->makeups(), passes_, splits_}; }
  void price(PassCost& pass, int chunk) const;
  void split_backward_passes();
  void find_windows();
  [[nodiscard]] Seconds reruns_on(int stage) const;
  [[nodiscard]] Usage paired_layer(int stage) const;
  [[nodiscard]] Usage last_backward() const;
  void add_evaluation(Load& load, const StageState& state) const;
  [[nodiscard]] double offloaded_activations() const;
  [[nodiscard]] Seconds exposed_gather() const;
  [[nodiscard]] Seconds reduction_tail(bool optimistic) const;
  [[nodiscard]] TimeByCause after_reduction() const;
  [[nodiscard]] Seconds allocator_stalls(const Fit& fit) const;
  [[nodiscard]] Seconds slow_filling() const;
  [[nodiscard]] Seconds without_reduction() const;

  const Problem* problem_;
  double straggling_ = 0;
  const Layout* layout_ = nullptr;

  const PricedBlocks* blocks_ = nullptr;
  const Chunks* chunks_ = nullptr;
  Recomputation recomputation_;
  Pipeline pipeline_;
  Seconds chunk_start_s_ = 0;
  double hiding_passes_ = 0;
  std::vector<int> domains_;    // of each stage
  std::vector<Seconds> sends_;  // from each chunk to the next: the part for which its stage waits
  int bottleneck_ = 0;
  std::vector<Window> windows_;
  PricedStages own_stages_;
  std::vector<StageState> states_;
  std::vector<StepEnd> ends_;
  StepEnd slowest_;                // of all stages, in what no pass can hide
  std::vector<PassCost> passes_;   // by makeup, like `splits_`
  std::vector<SplitCost> splits_;  // if the schedule defers weights
  std::vector<ChunkTime> times_;
  std::vector<Seconds> finish_;
  mutable WalkStorage storage_;
};

}  // namespace autotune
