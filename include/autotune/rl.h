#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "autotune/cluster.h"
#include "autotune/layout.h"
#include "autotune/serving.h"

namespace autotune {

enum class RlAlgorithm { grpo, ppo, dpo };
enum class RlLibrary { automatic, verl, nemo_rl, slime, trl };

// Split: the engine has GPUs of its own, and generates the next step's sequences meanwhile.
enum class RlPlacement { automatic, colocated, split };

// What a trained model moves to the host while it waits.  Megatron's gradients leave only with
// `all`.
enum class TrainerOffload { automatic, none, optimizer, all };

// The engine that generates. The plan chooses what is zero or empty.
struct Rollout {
  Engine engine = Engine::vllm;
  int gpus = 0;  // of cluster.gpus, in a split placement
  int tp = 0;
  int pp = 0;
  int ep = 0;
  WeightPrecision weight_precision = WeightPrecision::automatic;
  KvPrecision kv_precision = KvPrecision::automatic;
  double memory_fraction = 0;
  int max_batch = 0;
  int max_prefill_tokens = 0;
  std::optional<bool> sleep =
      std::nullopt;  // it frees its weights and cache while the trainer runs

  bool operator==(const Rollout&) const = default;
};

// Beside it, `training` and `layout` describe the trainer. seq_len is the longest sequence, and
// global_batch has the sequences of one update. Under DPO, that and micro_batch count pairs.
struct Rl {
  RlAlgorithm algorithm = RlAlgorithm::grpo;
  RlLibrary library = RlLibrary::automatic;
  int rollouts = 0;            // sequences generated in a step; 0: global_batch
  int samples_per_prompt = 0;  // of those
  int epochs = 1;              // passes of the updates over them

  int prompt_tokens = 0;  // means
  int response_tokens = 0;
  int max_response_tokens = 0;   // 0: what the prompt leaves of seq_len
  double response_spread = 0.7;  // the standard deviation of the logarithm of a response's length

  // A micro-batch is filled with whole sequences up to micro_batch_tokens, or else up to
  // micro_batch x seq_len. Without packing it has micro_batch sequences.
  std::optional<bool> packing = std::nullopt;
  int micro_batch_tokens = 0;

  bool reference = true;                            // the loss or the reward has a KL term
  std::optional<bool> old_logprobs = std::nullopt;  // the trainer computes them before it updates
  double reward_s = 0;                              // of a step, for rewards and tools

  RlPlacement placement = RlPlacement::automatic;
  TrainerOffload trainer_offload = TrainerOffload::automatic;
  std::optional<bool> reference_offload = std::nullopt;
  Rollout rollout;

  bool operator==(const Rl&) const = default;
};

// Bytes are those of the fullest GPU.
struct RlPhase {
  // generation, reward, old_logprobs, reference_logprobs, values, critic_update, update or
  // weight_sync
  std::string name;
  bool engine = false;  // `layout` is the engine's, and not the trainer's
  Layout layout;
  int gpus = 0;
  double start_s = 0;
  double seconds = 0;
  double swap_s = 0;  // of those, for moving state to and from the host

  Bytes peak_allocated_bytes = 0;  // by PyTorch, in the process that runs the phase
  Bytes others_bytes = 0;          // what the models that wait leave on the GPU
  Bytes required_bytes = 0;        // by all of them
  double oom_risk = 0;
};

struct RlFigures {
  Rl settings;  // the job's, with every choice made
  std::vector<RlPhase> phases;
  std::string bound;    // the phase that the step waits for longest
  double update_s = 0;  // of one update of the policy

  // Of generation. All numbers are 0 under DPO.
  int longest_response = 0;  // of a step, on average
  std::int64_t kv_tokens = 0;
  bool holds_request = true;  // the cache has room for one of seq_len
  double cache_use = 0;       // the tokens that a replica would hold at once, over its cache's
  double drain_share = 0;     // of its time, after half of the responses have ended
};

}  // namespace autotune
