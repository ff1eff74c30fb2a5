#pragma once

// One step of a plan: its phases in order, each with its time and its peak.

#include "rl/generation.h"
#include "rl/weight_sync.h"

namespace autotune {

// The trainer's models under one layout, on so many GPUs.
struct TrainerSide {
  TrainerSide(const RlProblem& problem, int trainer_gpus, const LayoutChoices& pinned);

  int gpus;
  Problem update;
  Resolved resolved;
  TrainedModel policy;
  std::optional<TrainedModel> critic;
  WeightSync sync;
};

struct Offloads {
  TrainerOffload trainer = TrainerOffload::none;
  bool reference = false;
  bool sleeps = false;  // the engine, while the trainer runs on its GPUs
};

struct RlPlan {
  TrainerSide* trainer = nullptr;
  Offloads offloads;
  Generator* generator = nullptr;  // none under DPO
  EngineMemory engine;
  Drained drained;

  std::vector<RlPhase> phases;
  Seconds step_s = 0;
  double host_bytes = 0;  // of the fullest node
  bool fits = false;
  double oom_risk = 0;

  [[nodiscard]] const RlPhase& fullest() const;
};

// With the job's memory fraction, or else the largest that is safe. The engine has the GPUs that
// the trainer leaves, or else shares all of them.
RlPlan plan_step(const RlProblem& problem, TrainerSide& trainer, const Offloads& offloads,
                 Generator* generator, Generators& generators);

}  // namespace autotune
