// Mixtures of experts with an attention of their own: Llama 4, MiniMax, MiMo-V2 and Step.

#include <algorithm>
#include <array>
#include <functional>

#include "src/job/hf/families.h"
#include "src/job/hf/keys.h"
#include "src/job/hf/layers.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// Layers without rotary positions see the whole sequence, and have no norm on queries and keys.
void read_llama4_attention(const Config& config, Model& model) {
  const std::optional<Value> listed = config.find("no_rope_layers");
  LayerTest rotates = all_but_every(config.at("no_rope_layer_interval").integer({1, kMaxLayers}));
  if (listed && !listed->items().empty())
    rotates = flagged_layers(config, "no_rope_layers", model, rotates);
  config.copy("attention_chunk_size", "sliding_window");
  set_windows(
      layers_with(config, "layer_types", "chunked_attention", "full_attention", model, rotates),
      model);
  model.window_chunked = model.sliding_window > 0;
  config.copy("use_qk_norm", "qk_norm");
  if (model.qk_norm) model.qk_norm_kind = QkNormKind::weightless;
  for (int layer = 0; layer < model.layers; ++layer) {
    if (!rotates(layer)) layer_at(model, layer).qk_norm = false;
  }
  keep_in_config("no_rope_layers", model);
}

void read_llama4(const Config& config, Model& model) {
  read_decoder(config, model);
  read_attention_bias(config);
  read_llama4_attention(config, model);
  read_experts(config, "num_local_experts");
  model.expert_ffn_hidden = model.shared_expert_ffn_hidden = model.ffn_hidden;
  config.require("intermediate_size_mlp", "ffn_hidden");
  model.router_score = RouterScore::sigmoid;
  model.router_normalize = false;
  model.router_scales_inputs = true;
  const int step = config.at("interleave_moe_layer_step").integer({1, kMaxLayers});
  const std::optional<Value> listed = config.find("moe_layers");
  set_experts(listed ? listed_layers(*listed) : std::not_fn(all_but_every(step)), model);
}

// The bias that balances it is a buffer.
void read_sigmoid_experts(const Config& config, std::string_view usual_key, Model& model) {
  read_experts(config, usual_key);
  model.router_score = RouterScore::sigmoid;
  model.router_balance_bias = true;
}

void read_minimax(const Config& config, Model& model) {
  read_decoder(config, model);
  read_sigmoid_experts(config, "num_local_experts", model);
  model.qk_norm = true;
  const int rotated = config.count("rotary_dim");
  if (rotated > 0 && model.head_dim > 0 && model.rotary_fraction == 1)
    model.rotary_fraction = std::min(1.0, 1.0 * rotated / model.head_dim);
}

void read_minimax_m2(const Config& config, Model& model) {
  read_minimax(config, model);
  model.qk_norm_kind = QkNormKind::projection;
  keep_unless(config, "router_jitter_noise", 0, model);
}

// Its checkpoints have these settings in a map of their own, under other names.
void read_block_indexer(const Config& config, Model& model) {
  const Config sparse = config.inner("sparse_attention_config", model).value_or(config);
  const LayerTest indexed =
      layers_with(config, "layer_types", "indexed_attention", "full_attention", model,
                  flagged_layers(sparse, "sparse_attention_freq", model, all_but_every(1)));
  bool any = false;
  for (int layer = 0; layer < model.layers; ++layer) {
    any = any || indexed(layer);
    if (!indexed(layer)) layer_at(model, layer).index_top_k = 0;
  }
  if (!any) return;
  const auto size = [&](std::string_view own, std::string_view usual) {
    constexpr Range kSize{1, 1 << 14};
    return (sparse.find(own) ? sparse.at(own) : config.at(usual)).integer(kSize);
  };
  model.index_heads = size("sparse_num_index_heads", "index_n_heads");
  model.index_head_dim = size("sparse_index_dim", "index_head_dim");
  model.index_block = size("sparse_block_size", "index_block_size");
  model.index_top_k = model.index_block * size("sparse_topk_blocks", "index_topk_blocks");
}

// Its activation is gpt-oss's, whatever hidden_act says.
void read_minimax_m3(const Config& config, Model& model) {
  config.forbid("attention_output_gate", "a gate beside its sparse attention");
  Config text = config;
  text.drop({"hidden_act"});
  read_minimax(text, model);
  model.expert_ffn_hidden = model.ffn_hidden;
  config.require("dense_intermediate_size", "ffn_hidden");
  config.require("shared_intermediate_size", "shared_expert_ffn_hidden");
  config.require("swiglu_alpha", "swiglu_alpha");
  config.require("swiglu_limit", "swiglu_limit");
  config.copy("routed_scaling_factor", "router_scale");
  config.copy("num_nextn_predict_layers", "mtp_layers");
  model.swiglu_offset = 1;
  model.norm_zero_centered = true;
  model.norm_in_fp32 = true;
  model.joined_projections = JoinedProjections::mlp;
  set_experts(layers_with_experts(config, 0, model), model);
  read_block_indexer(config, model);
}

// Layers with a window have sinks, and twice the KV heads unless the config says otherwise.
void read_mimo_v2_attention(const Config& config, Model& model) {
  const auto usual = [](int layer) { return layer > 0 && (layer + 1) % 6 != 0; };
  const LayerTest slides =
      read_windows(config, flagged_layers(config, "hybrid_layer_pattern", model, usual), model);
  config.require("v_head_dim", "v_head_dim");
  if (config.find("swa_v_head_dim") && config.count("swa_v_head_dim") != model.v_head_dim)
    config.at("swa_v_head_dim").refuse("is not supported: values have one width in all layers");
  const auto size = [&config](std::string_view key, int otherwise) {
    return config.find(key) ? config.count(key) : otherwise;
  };
  model.attention_sinks = true;
  for (int layer = 0; layer < model.layers; ++layer) {
    LayerType& type = layer_at(model, layer);
    type.attention_sinks = config.is_on(slides(layer) ? "add_swa_attention_sink_bias"
                                                      : "add_full_attention_sink_bias");
    if (!slides(layer)) continue;
    type.heads = size("swa_num_attention_heads", model.heads);
    type.kv_heads = size("swa_num_key_value_heads", 2 * model.kv_heads);
    type.head_dim = size("swa_head_dim", model.head_dim);
  }
}

void read_mimo_v2(const Config& config, Model& model) {
  if (config.count("n_shared_experts") > 0)
    config.at("n_shared_experts").refuse("is not supported: this family has no shared experts");
  read_decoder(config, model);
  config.copy("layernorm_epsilon", "norm_epsilon");
  config.copy("attention_bias", "qkv_bias");
  read_mimo_v2_attention(config, model);
  read_experts(config, "n_routed_experts");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  read_grouped_router(config, model);
  set_experts(layers_with_experts(config, 1, model), model);
  model.norm_in_fp32 = false;
  model.router_in_fp32 = true;
  keep_in_config("attention_value_scale", model);
  model.peft_skips_experts = true;
}

// Its checkpoints list them in one text, with commas.
LayerTest step_layers_with_experts(const Config& config, const Model& model) {
  const std::optional<Value> listed = config.find("moe_layers_enum");
  if (!listed || config.find("mlp_layer_types"))
    return layers_with_experts(config, config.count("first_k_dense_replace"), model);
  if (listed->node().is_list()) return listed_layers(*listed);
  DocNode list{.kind = DocNode::Kind::list, .place = listed->node().place};
  for (const std::string_view index : split_at(listed->node().text, ',')) {
    if (trimmed(index).empty()) continue;
    list.children.push_back(
        {.kind = DocNode::Kind::scalar, .text = std::string(index), .place = list.place});
  }
  return listed_layers(Value(list, listed->key()));
}

void read_step_attention(const Config& config, Model& model) {
  config.copy("num_attention_groups", "kv_heads");
  const LayerTest slides = read_windows(config, all_but_every(1), model);
  const std::optional<Config> other = config.inner("attention_other_setting", model);
  int heads = config.count("num_sliding_attention_heads");
  if (heads == 0 && other) heads = other->count("num_attention_heads");
  for (int layer = 0; heads > 0 && layer < model.layers; ++layer) {
    if (slides(layer)) layer_at(model, layer).heads = heads;
  }
  read_per_layer_config(config, model);
  const std::optional<Value> gating = config.find("gating");
  if (gating && !gating->is("true") && !gating->is("per-head"))
    gating->refuse("is not supported: its gate is modelled with one output a head");
  model.qk_norm = model.attention_head_gate = true;
}

// Its rotary settings and its limits of the activation are lists by layer.
void read_step(const Config& config, Model& model) {
  config.forbid("mlp_bias", "a bias in the dense MLPs alone");
  Config text = config;
  text.drop({"hidden_act", "rope_theta"});
  read_decoder(text, model);
  keep_in_config("rope_theta", model);
  if (config.find("swiglu_limits")) keep_in_config("swiglu_limits", model);
  read_attention_bias(config);
  read_step_attention(config, model);
  config.require(config.either({"moe_num_experts", "num_experts", "n_routed_experts"}), "experts");
  config.require(config.either({"moe_top_k", "num_experts_per_tok"}), "top_k");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  config.require(config.either({"share_expert_dims", "share_expert_dim"}),
                 "shared_expert_ffn_hidden");
  config.copy("moe_router_scaling_factor", "router_scale");
  config.copy("num_nextn_predict_layers", "mtp_layers");
  set_experts(step_layers_with_experts(config, model), model);
  model.router_score = RouterScore::sigmoid;
  model.router_balance_bias = model.norm_zero_centered = true;
  model.norm_in_fp32 = true;
  model.peft_skips_experts = true;
}

constexpr std::string_view kLlama4Defaults =
    "{num_key_value_heads: 8, head_dim: 128, rope_theta: 5e5, use_qk_norm: true,"
    " interleave_moe_layer_step: 1, no_rope_layer_interval: 4, attention_chunk_size: 8192}";
constexpr std::string_view kMinimaxM3Defaults =
    "{num_key_value_heads: 4, head_dim: 128, rms_norm_eps: 1e-6, rope_theta: 5e6,"
    " routed_scaling_factor: 2, swiglu_alpha: 1.702, swiglu_limit: 7}";
constexpr std::string_view kStepDefaults =
    "{num_key_value_heads: 8, head_dim: 128, first_k_dense_replace: 3}";

constexpr auto kMixtureFamilies = std::to_array<HfFamily>({
    {"llama4", read_llama4, kLlama4Defaults},
    {"llama4_text", read_llama4, kLlama4Defaults},
    {"mimo_v2_flash", read_mimo_v2,
     "{num_key_value_heads: 4, head_dim: 192, v_head_dim: 128, sliding_window: 129,"
     " partial_rotary_factor: 0.334, rope_theta: 5e6, add_swa_attention_sink_bias: true,"
     " scoring_func: sigmoid, norm_topk_prob: true}"},
    {"minimax_m2", read_minimax_m2,
     "{num_key_value_heads: 8, head_dim: 128, rms_norm_eps: 1e-6, rope_theta: 5e6}"},
    {"minimax_m3", read_minimax_m3, kMinimaxM3Defaults},
    {"minimax_m3_vl", read_minimax_m3, kMinimaxM3Defaults},
    {"minimax_m3_vl_text", read_minimax_m3, kMinimaxM3Defaults},
    {"step3p5", read_step, kStepDefaults},
    {"step3p7", read_step, kStepDefaults},
});

}  // namespace

std::span<const HfFamily> mixture_families() { return kMixtureFamilies; }

}  // namespace autotune
