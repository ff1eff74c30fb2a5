#include "serving/cache.h"

#include <cmath>

#include "serving/engine.h"

namespace autotune {
namespace {

constexpr double kIndexScaleBytes = 4;  // the indexer's keys are always fp8, with an fp32 scale
constexpr double kLatentScaleGroup = 128;
constexpr double kWindowEvictionTokens = 128;  // SGLang frees what a window has left so often
constexpr double kEvenGroups = 1.5;  // vLLM pads a kind of layer to another with less than this

constexpr std::array kCachedBlocks{Cache::tokens, Cache::window, Cache::state};
using ByCachedBlock = std::array<double, kCachedBlocks.size()>;

double kv_element_bytes(KvPrecision precision) {
  if (precision == KvPrecision::int4) return 0.5;
  return precision == KvPrecision::fp8 || precision == KvPrecision::int8 ? 1 : 2;
}

double state_bytes(const Towers& towers) {
  const int scan = towers.find(Cache::state);
  return scan < 0 ? 0 : towers.blocks[scan].kind->state_bytes(towers.blocks[scan].sizes);
}

double cached_token_bytes(const Replica& replica) {
  const ServingProblem& problem = replica.problem;
  const Model& model = problem.model;
  const KvPrecision precision = problem.serving.kv_precision;
  const double element = kv_element_bytes(precision);
  if (model.kv_lora_rank == 0) {
    // vLLM's integers have a scale for each head of each token.
    const bool scaled = problem.serving.engine == Engine::vllm && precision >= KvPrecision::int8;
    return 2 * replica.kv_heads() * (model.head_dim * element + (scaled ? kFp32Bytes : 0));
  }
  // Hopper's sparse kernel has scales in the cache, and keeps the rotary part in 16 bits.
  if (model.index_top_k > 0 && precision == KvPrecision::fp8 &&
      problem.cluster.gpu.architecture == Architecture::hopper)
    return model.kv_lora_rank * (1 + kFp32Bytes / kLatentScaleGroup) + 2 * model.qk_rope_head_dim;
  return (model.kv_lora_rank + model.qk_rope_head_dim) * element;
}

// The layers of each kind that a request pays for. vLLM deals each kind into groups of one size,
// and a page of any group is as large as that of the group with the most layers on the stage.
ByCachedBlock charged_layers(const Replica& replica, const ServedStage& stage) {
  ByCachedBlock own{};
  ByCachedBlock all{};
  double fewest = replica.problem.model.layers;
  for (std::size_t i = 0; i < own.size(); ++i) {
    own[i] = stage.count(kCachedBlocks[i]);
    for (const ServedStage& each : replica.stages()) all[i] += each.count(kCachedBlocks[i]);
    if (all[i] > 0) fewest = std::min(fewest, all[i]);
  }
  if (!traits_of(replica.problem.serving.engine).groups_layers) return own;
  const double most = std::ranges::max(all);
  const double size = most < kEvenGroups * fewest ? most : fewest;
  ByCachedBlock groups{};
  double widest = 0;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (all[i] == 0) continue;
    groups[i] = std::ceil(all[i] / size);
    widest = std::max(widest, std::ceil(own[i] / groups[i]));
  }
  for (double& layers : groups) layers *= widest;
  return groups;
}

}  // namespace

LayerCache layer_cache(const Replica& replica) {
  const Model& model = replica.problem.model;
  return {.token = cached_token_bytes(replica),
          .index = model.index_top_k > 0 ? model.index_head_dim + kIndexScaleBytes : 0,
          .state = state_bytes(replica.towers()) / replica.layout.tp};
}

double bytes_per_token(const Replica& replica, const ServedStage& stage) {
  const LayerCache layer = layer_cache(replica);
  return (stage.count(Cache::tokens) + stage.count(Cache::window)) * (layer.token + layer.index);
}

bool keeps_states_in_pages(const ServingProblem& problem) {
  return traits_of(problem.serving.engine).groups_layers && problem.towers.has(Cache::state) &&
         problem.towers.has(Cache::tokens);
}

// vLLM and SGLang schedule a step while the one before it runs, and vLLM one for each stage.
double tokens_in_flight(const Replica& replica) {
  const Serving& serving = replica.problem.serving;
  if (serving.engine == Engine::trtllm) return serving.max_prefill_tokens;
  return serving.max_prefill_tokens *
         (serving.engine == Engine::vllm ? replica.layout.pp + 1.0 : 2);
}

double whole_pages(const Replica& replica, double tokens) {
  const double page = replica.problem.serving.block_size;
  return std::ceil(tokens / page) * page;
}

double window_tokens(const Replica& replica, double tokens, double step_tokens) {
  const ServingProblem& problem = replica.problem;
  const double page = problem.serving.block_size;
  const double all = whole_pages(replica, tokens);
  const bool splits = traits_of(problem.serving.engine).splits_pools;
  if (splits && !has_window_pool(problem)) return all;
  const double seen =
      problem.model.sliding_window - 1 + step_tokens + (splits ? kWindowEvictionTokens + page : 0);
  // The window starts inside a page, so it may touch one more.
  return std::min(all, std::ceil((seen - 1) / page + 1) * page);
}

double request_bytes(const Replica& replica, const ServedStage& stage, double tokens,
                     double step_tokens) {
  const LayerCache layer = layer_cache(replica);
  const double page = replica.problem.serving.block_size;
  const auto [full, windowed, recurrent] = charged_layers(replica, stage);
  return (full * std::ceil(tokens / page) * page +
          windowed * window_tokens(replica, tokens, step_tokens)) *
             (layer.token + layer.index) +
         recurrent * (keeps_states_in_pages(replica.problem) ? page * layer.token : layer.state);
}

}  // namespace autotune
