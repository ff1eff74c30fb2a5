#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "autotune/visibility.h"

namespace autotune {

// per_op is torchtitan's: a layer keeps the results of attention and of every second GEMM.
enum class Recompute { none, selective, full, per_op };
enum class CpExchange { ring, all_to_all, all_gather, two_level };
enum class Dispatcher { automatic, all_to_all, deepep };

// The order of a stage's passes. The last two lay two chunks on each stage, as a V.
enum class PipelineSchedule { one_f_one_b, gpipe, zero_bubble, zbv, dualpipev };

// What lives in the host's memory. Parameters take the optimizer with them.
enum class Offload { none, optimizer, parameters, activations, optimizer_activations, all };

// What selective recomputation runs again, under Megatron's names. Join them with |.
using Modules = unsigned;
namespace modules {
inline constexpr Modules core_attn = 1U << 0U;
inline constexpr Modules layernorm = 1U << 1U;
inline constexpr Modules mla_up_proj = 1U << 2U;
inline constexpr Modules mlp = 1U << 3U;
inline constexpr Modules moe = 1U << 4U;
inline constexpr Modules moe_act = 1U << 5U;
inline constexpr Modules shared_experts = 1U << 6U;
}  // namespace modules

// One way to run a job, with every choice made. gpus = tp * pp * dp * cp.
struct Layout {
  int tp = 1;
  int pp = 1;
  int dp = 1;
  int cp = 1;
  int ep = 1;
  int etp = 1;
  int vpp = 1;  // chunks on each pipeline stage
  int micro_batch = 1;
  int first_stage_layers = 0;
  int last_stage_layers = 0;
  std::string pipeline_layout;  // Megatron's string, such as "Et|(tt|)*30mL"
  bool sequence_parallel = false;
  int zero_stage = 1;
  int shard_size = 0;  // data-parallel ranks that share one copy of the sharded state; 0: all
  bool reshard_after_forward = true;  // at zero_stage 3: weights are gathered again for backward
  Recompute recompute = Recompute::none;
  int recompute_layers = 0;       // with full: the layers of each stage that are recomputed
  Modules recompute_modules = 0;  // with selective
  CpExchange cp_exchange = CpExchange::ring;
  bool tp_overlap = false;
  bool dp_overlap = true;
  std::string order = "tp-cp-ep-dp-pp";  // fastest-varying first
  Offload offload = Offload::none;

  // DeepSpeed's, in parameters, with its names and defaults.
  std::int64_t reduce_bucket_size = 500'000'000;
  std::int64_t allgather_bucket_size = 500'000'000;
  std::int64_t stage3_prefetch_bucket_size = 50'000'000;
  std::int64_t stage3_param_persistence_threshold = 100'000;  // no larger tensor stays gathered
  std::int64_t stage3_max_live_parameters = 1'000'000'000;    // it prefetches while it has fewer
  std::int64_t stage3_max_reuse_distance = 1'000'000'000;     // it keeps what it needs this soon

  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  // The keys of Training with these names win wherever a job states them.
  bool ep_overlap = false;
  bool cuda_graphs = false;
  Dispatcher dispatcher = Dispatcher::automatic;  // a plan with ep above 1 names one

  // The Trainer's FSDP reduces after each micro-batch, and so holds no whole gradients.
  bool sync_each_batch = false;
  int eval_batch = 0;  // sequences that a GPU evaluates at once; 0: at most the micro-batch

  bool operator==(const Layout&) const = default;
};

// One value pins a key and several limit it. An empty key is searched by `search`, and takes its
// default in `estimate`.
struct LayoutChoices {
  std::vector<int> tp;
  std::vector<int> pp;
  std::vector<int> dp;
  std::vector<int> cp;
  std::vector<int> ep;
  std::vector<int> etp;
  std::vector<int> vpp;
  std::vector<int> micro_batch;
  std::vector<int> first_stage_layers;
  std::vector<int> last_stage_layers;
  std::vector<std::string> pipeline_layout;
  std::vector<bool> sequence_parallel;
  std::vector<int> zero_stage;
  std::vector<int> shard_size;
  std::vector<bool> reshard_after_forward;
  std::vector<Recompute> recompute;
  std::vector<int> recompute_layers;
  std::vector<Modules> recompute_modules;
  std::vector<CpExchange> cp_exchange;
  std::vector<bool> tp_overlap;
  std::vector<bool> dp_overlap;
  std::vector<std::string> order;
  std::vector<Offload> offload;
  std::vector<std::int64_t> reduce_bucket_size;
  std::vector<std::int64_t> allgather_bucket_size;
  std::vector<std::int64_t> stage3_prefetch_bucket_size;
  std::vector<std::int64_t> stage3_param_persistence_threshold;
  std::vector<std::int64_t> stage3_max_live_parameters;
  std::vector<std::int64_t> stage3_max_reuse_distance;
  std::vector<PipelineSchedule> schedule;
  std::vector<bool> ep_overlap;
  std::vector<bool> cuda_graphs;
  std::vector<Dispatcher> dispatcher;
  std::vector<bool> sync_each_batch;
  std::vector<int> eval_batch;

  bool operator==(const LayoutChoices&) const = default;
};

// The choices that admit this layout and no other.
AUTOTUNE_API LayoutChoices pin(const Layout& layout);

}  // namespace autotune
