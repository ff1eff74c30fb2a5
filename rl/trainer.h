#pragma once

// The trainer's side: a model that is updated, and that also runs its forward pass alone.

#include "model/step/priced_layout.h"
#include "rl/problem.h"
#include "search/resolve.h"

namespace autotune {

// The training problem of one update on so many GPUs, with every micro-batch as large as it can be.
// Its batches count the job's items.
Problem fullest_update(const RlProblem& problem, int gpus);

// The same in sequences, and with a critic's head if asked.
Problem in_sequences(const RlProblem& problem, Problem update, bool critic = false);

// The job's choices of a layout, kept to what its library and its micro-batches allow.
LayoutChoices trainer_choices(const RlProblem& problem, LayoutChoices choices);

// The policy or the critic under one layout. Its memory is that of the fullest micro-batches, and
// its times are those of the usual ones.
class TrainedModel {
 public:
  // `update` is a settled `fullest_update`.
  TrainedModel(const RlProblem& problem, const Problem& update, const Resolved& resolved,
               bool critic);

  [[nodiscard]] const Problem& problem() const { return fullest_; }
  [[nodiscard]] const Layout& layout() const { return priced_.layout(); }  // in sequences
  [[nodiscard]] const Placements& placements() const { return priced_.placements(); }
  [[nodiscard]] const StageState& state(int stage) { return priced_.step().state(stage); }

  // Each is for one batch of global_batch.
  Seconds update_s = 0;
  Seconds forward_s = 0;
  TimeByCause causes;
  std::array<Seconds, 2> update_s_range{};
  int micro_batches = 0;

  StageMemory update_memory(int stage) { return priced_.step().memory(stage); }
  // Of a forward pass that keeps nothing, with only this much of the state on the GPU.
  // `amid_update`: it runs between the two passes of an update's micro-batch.
  StageMemory forward_memory(int stage, const State& resident, bool amid_update = false);

  // What stays of the state between phases.
  State waiting(int stage, TrainerOffload offload);

 private:
  Problem fullest_;
  PricedLayout priced_;
};

// A reference's weights, as a share of the policy's.
double reference_share(const RlProblem& problem);

}  // namespace autotune
