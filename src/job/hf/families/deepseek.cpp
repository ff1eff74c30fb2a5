// DeepSeek's families, and those of GLM and Kimi that follow them.

#include <algorithm>
#include <array>

#include "src/job/hf/families.h"
#include "src/job/hf/keys.h"
#include "src/job/hf/layers.h"

namespace autotune {
namespace {

// V3's bias for balancing the router is a buffer, not a parameter, so router_bias stays off.
void read_deepseek_experts(const Config& config, Model& model) {
  set_experts(layers_with_experts(config, config.count("first_k_dense_replace"), model), model);
  read_experts(config, "n_routed_experts");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  model.shared_expert_ffn_hidden =
      config.count("n_shared_experts", {0, 1024}) * model.expert_ffn_hidden;
  config.copy("num_mtp_layers", "mtp_layers");
  config.copy("num_nextn_predict_layers", "mtp_layers");
  read_grouped_router(config, model);
}

void read_deepseek(const Config& config, Model& model) {
  config.forbid("attention_bias", "latent attention with biases");
  config.forbid("mlp_bias", "a bias in the dense MLPs alone");
  config.copy("q_lora_rank", "q_lora_rank");
  for (const std::string_view key :
       {"kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"}) {
    config.require(key, key);
  }
  read_decoder(config, model);
  if (config.find("rope_interleave") && !config.is_on("rope_interleave"))
    keep_in_config("rope_interleave", model);
  read_deepseek_experts(config, model);
}

void read_glm4_moe(const Config& config, Model& model) {
  read_decoder(config, model);
  read_deepseek_experts(config, model);
  config.copy("attention_bias", "qkv_bias");
  config.copy("use_qk_norm", "qk_norm");
  if (model.head_dim == 0) model.head_dim = model.hidden / model.heads;  // rounded down
  model.router_in_fp32 = true;
}

// A list of types, or a pattern with F for full and S for shared, or every n-th after the first
// few.
LayerTest layers_without_indexer(const Config& config, const Model& model) {
  const std::string_view key = config.either({"indexer_types", "index_topk_pattern"});
  const std::optional<Value> stated = config.find(key);
  if (stated && stated->node().is_scalar()) {
    const std::string& pattern = stated->node().text;
    if (std::ssize(pattern) < model.layers || pattern.find_first_not_of("FS") != std::string::npos)
      stated->refuse(fmt::format("must have an F or an S for each of the {} layers", model.layers));
    return [pattern](int layer) { return pattern[layer] == 'S'; };
  }
  const int period = std::max(1, config.count("index_topk_freq"));
  const int offset =
      config.find("index_skip_topk_offset") ? config.count("index_skip_topk_offset") : 2;
  return layers_with(config, key, "shared", "full", model,
                     [=](int layer) { return std::max(layer - offset + 1, 0) % period != 0; });
}

void read_indexer(const Config& config) {
  config.require("index_topk", "index_top_k");
  config.require("index_n_heads", "index_heads");
  config.require("index_head_dim", "index_head_dim");
}

void read_sparse_deepseek(const Config& config, Model& model) {
  read_deepseek(config, model);
  read_indexer(config);
  config.copy("indexer_rope_interleave", "index_rope_interleaved");
  const LayerTest shares = layers_without_indexer(config, model);
  for (int layer = 0; layer < model.layers; ++layer) {
    if (shares(layer)) layer_at(model, layer).index_heads = 0;
  }
}

// V4's kinds of attention, in the order of their names and of their usual ratios.
enum class Compression { none, sparse, heavy };
constexpr auto kCompressionNames =
    words("sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention");
constexpr auto kCompressionRatios = words("0", "4", "128");

std::vector<Compression> compressions_of(const Config& config, const Model& model) {
  std::vector<Compression> layers;
  const bool named = config.find("layer_types").has_value();
  for (const Value& item : items_by_layer(config, named ? "layer_types" : "compress_ratios", model))
    layers.push_back(
        static_cast<Compression>(item.word(named ? kCompressionNames : kCompressionRatios)));
  return layers;
}

void read_compression(const Config& config, Model& model) {
  const Config rates = config.inner("compress_rates", model).value_or(config);
  const auto ratio = [&](Compression kind, std::string_view older) {
    const std::optional<Value> stated = config.find(older);
    return (stated ? *stated : rates.at(kCompressionNames.at(static_cast<std::size_t>(kind))))
        .integer({1, kAnyCount.most});
  };
  read_indexer(config);
  model.compress_ratio = ratio(Compression::sparse, "compress_rate_csa");
  const int heavy = ratio(Compression::heavy, "compress_rate_hca");
  int layer = 0;
  for (const Compression kind : compressions_of(config, model)) {
    LayerType& type = layer_at(model, layer++);
    if (kind == Compression::sparse) continue;
    type.compress_ratio = kind == Compression::heavy ? heavy : 0;
    type.index_top_k = 0;
  }
}

// Its first layers route by a table of tokens, and still weight their experts by the router.
void read_deepseek_v4(const Config& config, Model& model) {
  constexpr double kSinkhornRounds = 20;
  config.forbid("mlp_bias", "a bias in the shared experts alone");
  read_decoder(config, model);
  read_experts(config, "n_routed_experts");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  model.shared_expert_ffn_hidden = model.expert_ffn_hidden;
  for (const std::string_view key : {"q_lora_rank", "sliding_window", "swiglu_limit"})
    config.require(key, key);
  config.require("o_lora_rank", "output_lora_rank");
  config.require("o_groups", "output_groups");
  config.require("hc_mult", "residual_streams");
  config.copy("routed_scaling_factor", "router_scale");
  config.copy("num_nextn_predict_layers", "mtp_layers");
  if (const int rotated = config.count("qk_rope_head_dim"); rotated > 0 && model.head_dim > 0)
    model.rotary_fraction = 1.0 * rotated / model.head_dim;
  model.attention_sinks = model.router_balance_bias = true;
  model.norm_in_fp32 = true;
  read_compression(config, model);
  keep_unless(config, "hc_sinkhorn_iters", kSinkhornRounds, model);
  for (const std::string_view key : {"scoring_func", "compress_rope_theta", "num_hash_layers"})
    keep_in_config(key, model);
}

constexpr std::string_view kDeepseekV3Defaults =
    "{rms_norm_eps: 1e-6, q_lora_rank: 1536, n_shared_experts: 1, first_k_dense_replace: 3,"
    " scoring_func: sigmoid, routed_scaling_factor: 2.5, norm_topk_prob: true, n_group: 8,"
    " topk_group: 4}";
constexpr std::string_view kDeepseekV4Defaults =
    "{intermediate_size: 0, num_key_value_heads: 1, head_dim: 512, rms_norm_eps: 1e-6, hc_mult: 4,"
    " q_lora_rank: 1024, o_lora_rank: 1024, o_groups: 8, sliding_window: 128, swiglu_limit: 10,"
    " partial_rotary_factor: 0.125, routed_scaling_factor: 1.5, compressed_sparse_attention: 4,"
    " heavily_compressed_attention: 128}";

constexpr auto kDeepseekFamilies = std::to_array<HfFamily>({
    {"deepseek_v2", read_deepseek,
     "{rms_norm_eps: 1e-6, q_lora_rank: 1536, n_shared_experts: 2, topk_method: greedy}"},
    {"deepseek_v3", read_deepseek, kDeepseekV3Defaults},
    {"deepseek_v32", read_sparse_deepseek, kDeepseekV3Defaults},
    {"deepseek_v4", read_deepseek_v4, kDeepseekV4Defaults},
    {"deepseek_ref", read_deepseek_v4, kDeepseekV4Defaults},
    {"glm4_moe", read_glm4_moe,
     "{num_key_value_heads: 8, partial_rotary_factor: 0.5, n_shared_experts: 1,"
     " first_k_dense_replace: 1, scoring_func: sigmoid, norm_topk_prob: true}"},
    {"glm_moe_dsa", read_sparse_deepseek,
     "{q_lora_rank: 2048, n_shared_experts: 1, first_k_dense_replace: 3, scoring_func: sigmoid,"
     " routed_scaling_factor: 2.5, norm_topk_prob: true, indexer_rope_interleave: true}"},
    {"kimi_k2", read_deepseek, kDeepseekV3Defaults},
    {"kimi_k25", read_deepseek, kDeepseekV3Defaults},
});

}  // namespace

std::span<const HfFamily> deepseek_families() { return kDeepseekFamilies; }

}  // namespace autotune
