#pragma once

#include "rl/constants.h"
#include "rl/library.h"
#include "serving/problem.h"

namespace autotune {

// Everything that an RL estimate depends on but the plan. Both halves have the whole cluster.
struct RlProblem {
  Rl rl;  // with its defaults
  Problem trainer;
  std::optional<ServingProblem> engine;  // DPO has none
  RlConstants constants;

  [[nodiscard]] const LibrarySpec& library() const { return spec_of(rl.library); }
  [[nodiscard]] const Cluster& cluster() const { return trainer.cluster; }
  [[nodiscard]] bool has_critic() const { return rl.algorithm == RlAlgorithm::ppo; }
  // Under LoRA the reference is the policy, with its adapters off.
  [[nodiscard]] bool holds_reference() const {
    return rl.reference && trainer.training.lora.rank == 0;
  }
  // Of one item of global_batch or micro_batch.
  [[nodiscard]] int item_sequences() const { return engine ? 1 : 2; }
  // In a step's rollouts.
  [[nodiscard]] int batches() const {
    return engine ? rl.rollouts / trainer.training.global_batch : 1;
  }
  [[nodiscard]] double mean_tokens() const { return rl.prompt_tokens + rl.response_tokens; }
  [[nodiscard]] double step_tokens() const {
    return mean_tokens() * batches() * trainer.training.global_batch * item_sequences();
  }
  // What a GPU offers, beside the job's margin.
  [[nodiscard]] double room() const {
    return static_cast<double>(cluster().gpu.memory - cluster().memory_margin);
  }
};

}  // namespace autotune
