#pragma once

// What the libraries of reinforcement learning share. Their tables give these common settings,
// beside Megatron's own names for a trainer on Megatron:
//
//   model algorithm reference kl_in_reward old_logprobs seq_len max_prompt max_response
//   prompts samples epochs, and one of update_prompts, updates and global_batch_size
//   packing gpu_tokens group_tokens (of a micro-batch) micro_batch_size
//   split ahead (it generates during the updates)
//   nodes node_gpus (the trainer's) all_nodes all_node_gpus engine_nodes engine_node_gpus
//   engine_gpus offload_weights offload_optimizer offload_reference sleep
//   engine engine_tp engine_dp engine_pp engine_ep engine_width (tp x dp x pp) memory_fraction
//   max_batch max_prefill (of a replica) server_batch server_prefill (of engine_dp replicas)
//   engine_weights engine_cache
//   tuner lora_rank lora_targets lora_dropout chunked_loss
//
// And for a trainer on FSDP:
//
//   tp cp ep sequence_parallel shards replicas reshard checkpointing offload_state
//   offload_activations dtype (as loaded) compute_dtype reduce_dtype attention liger
//   fused_optimizer foreach optim

#include <deque>

#include "src/formats/import/tool.h"
#include "src/shell/words.h"

namespace autotune {

inline constexpr std::string_view kInverted = "true=false false=true";

// Rows whose names start with a section.
class Rows {
 public:
  Rows() = default;
  Rows(Rows&&) = default;
  Rows& operator=(Rows&&) = default;
  Rows(const Rows&) = delete;  // they point into their own names
  Rows& operator=(const Rows&) = delete;
  ~Rows() = default;

  Rows& add(const std::string& section, std::initializer_list<Setting> rows);
  // A tool has them only if they are given: otherwise it takes the policy's value.
  Rows& follow(const std::string& section, std::initializer_list<Setting> rows);

  [[nodiscard]] std::span<const Setting> all() const { return rows_; }

 private:
  std::deque<std::string> names_;
  std::vector<Setting> rows_;
};

// A plan has one layout and one size of micro-batch, which a tool sets again for each of these.
struct Follower {
  enum class Role { forward_passes, reference, critic };
  Role role = Role::forward_passes;
  Rows rows;
};

// A setting that changes memory or time if it differs from `usual`.
struct Unmodelled {
  std::string_view names;  // patterns
  std::string_view usual;  // patterns
  std::string_view instead;
};

struct RlTable {
  RlLibrary library = RlLibrary::verl;
  Framework framework = Framework::megatron;
  Rows policy;
  std::deque<Follower> followers;
  std::span<const Unmodelled> unmodelled;

  Rows& follower(Follower::Role role) { return followers.emplace_back(Follower{role}).rows; }
};

// The values under their common names. Marks them as read.
Arguments common_settings(std::span<const Setting> rows, Arguments& args);

// Whether a job with these common settings has the follower, and uses this setting of it.
bool is_in_use(const Follower& follower, std::string_view setting, Arguments& common);

}  // namespace autotune
