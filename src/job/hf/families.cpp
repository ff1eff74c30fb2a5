#include "src/job/hf/families.h"

#include <algorithm>
#include <array>

#include "src/job/hf/keys.h"
#include "src/text/text.h"

namespace autotune {
namespace {

void read_llama(const Config& config, Model& model) {
  read_decoder(config, model);
  read_attention_bias(config);
  config.copy("mlp_bias", "mlp_bias");
}

void read_mistral(const Config& config, Model& model) {
  read_decoder(config, model);
  read_windows(
      config, [](int /*layer*/) { return true; }, model);
}

void read_mixtral(const Config& config, Model& model) {
  read_mistral(config, model);
  read_experts(config, "num_local_experts");
  const std::optional<Value> noise = config.find("router_jitter_noise");
  if (noise && noise->number({0, 1}) > 0) keep_in_config("router_jitter_noise", model);
}

void read_phi3(const Config& config, Model& model) {
  read_mistral(config, model);
  // Phi-3's early configs say "yarn" for what is LongRoPE.
  if (model.rotary_scaling == RotaryScaling::none) return;
  model.rotary_scaling = RotaryScaling::other;
  config.copy("original_max_position_embeddings", "rotary_original_positions");
}

void read_dense_qwen(const Config& config, Model& model) {
  read_decoder(config, model);
  if (!config.is_on("use_sliding_window") || !config.find("sliding_window")) return;
  const int first = config.count("max_window_layers");
  read_windows(
      config, [first](int layer) { return layer >= first; }, model);
}

void read_qwen2(const Config& config, Model& model) {
  read_dense_qwen(config, model);
  model.qkv_bias = true;
}

void read_qwen3(const Config& config, Model& model) {
  read_dense_qwen(config, model);
  read_attention_bias(config);
  model.qk_norm = true;
}

void read_qwen_experts(const Config& config, Model& model) {
  read_experts(config, "num_experts");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  model.router_normalize = config.is_on("norm_topk_prob");
  require_experts_in_every_layer(config, "decoder_sparse_step");
  const std::optional<Value> dense = config.find("mlp_only_layers");
  if (!dense) return;
  for (const Value& layer : dense->items()) {
    if (layer.integer(kAnyCount) != model.dense_layers++) {
      dense->refuse("is not supported: only leading layers can be without experts");
    }
  }
}

void read_qwen2_moe(const Config& config, Model& model) {
  read_decoder(config, model);
  read_qwen_experts(config, model);
  config.copy("qkv_bias", "qkv_bias");
  config.require("shared_expert_intermediate_size", "shared_expert_ffn_hidden");
  model.shared_expert_gate = model.shared_expert_ffn_hidden > 0;
  if (!config.is_on("use_sliding_window")) return;
  const int end = config.count("max_window_layers");
  read_windows(
      config, [end](int layer) { return layer % 2 == 0 && layer < end; }, model);
}

void read_qwen3_moe(const Config& config, Model& model) {
  read_decoder(config, model);
  read_qwen_experts(config, model);
  read_attention_bias(config);
  model.qk_norm = true;
  if (config.is_on("use_sliding_window")) config.copy("sliding_window", "sliding_window");
}

void read_qwen3_next(const Config& config, Model& model) {
  read_decoder(config, model);
  read_qwen_experts(config, model);
  read_attention_bias(config);
  config.require("shared_expert_intermediate_size", "shared_expert_ffn_hidden");
  model.shared_expert_gate = model.shared_expert_ffn_hidden > 0;
  model.qk_norm = model.attention_output_gate = model.norm_zero_centered = true;
  const int period = config.at("full_attention_interval").integer({1, kMaxLayers});
  const auto linear = [period](int layer) { return (layer + 1) % period != 0; };
  if (!read_layer_types(config, "linear_attention", linear, model)) return;
  config.require("linear_num_value_heads", "linear_value_heads");
  config.require("linear_num_key_heads", "linear_key_heads");
  config.require("linear_key_head_dim", "linear_key_head_dim");
  config.require("linear_value_head_dim", "linear_value_head_dim");
  config.require("linear_conv_kernel_dim", "conv_kernel");
}

void read_grouped_router(const Config& config, Model& model) {
  config.copy("scoring_func", "router_score");
  config.copy("routed_scaling_factor", "router_scale");
  model.router_normalize = config.is_on("norm_topk_prob");
  model.router_balance_bias = model.router_score == RouterScore::sigmoid;
  const std::optional<Value> method = config.find("topk_method");
  if (config.count("n_group") > 1 && !(method && method->is("greedy"))) {
    config.require("n_group", "router_groups");
    config.require("topk_group", "router_group_top_k");
    // V2 ranks a group by its best expert and V3 by its best two. A job's router counts as many as
    // a token takes from a group.
    const int counted = model.router_balance_bias ? 2 : 1;
    if (model.router_group_top_k != model.router_groups &&
        model.top_k / std::max(1, model.router_group_top_k) != counted) {
      keep_in_config("topk_group", model);
    }
  }
}

// V3's bias for balancing the router is a buffer, not a parameter, so router_bias stays off.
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

  read_experts(config, "n_routed_experts");
  require_experts_in_every_layer(config, "moe_layer_freq");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  model.shared_expert_ffn_hidden =
      config.count("n_shared_experts", {0, 1024}) * model.expert_ffn_hidden;
  model.dense_layers = std::min(config.count("first_k_dense_replace"), model.layers);
  config.copy("num_mtp_layers", "mtp_layers");
  config.copy("num_nextn_predict_layers", "mtp_layers");

  read_grouped_router(config, model);
}

void require_an_indexer_in_every_layer(const Config& config) {
  constexpr std::string_view kShared =
      "is not supported: layers that share an indexer are not modelled";
  if (const std::optional<Value> types = config.find("indexer_types")) {
    for (const Value& type : types->items()) {
      if (!type.is("full")) type.refuse(kShared);
    }
    return;
  }
  if (config.find("index_topk_pattern")) config.at("index_topk_pattern").refuse(kShared);
  if (config.count("index_topk_freq") > 1) config.at("index_topk_freq").refuse(kShared);
}

void read_sparse_deepseek(const Config& config, Model& model) {
  read_deepseek(config, model);
  require_an_indexer_in_every_layer(config);
  config.require("index_topk", "index_top_k");
  config.require("index_n_heads", "index_heads");
  config.require("index_head_dim", "index_head_dim");
  config.copy("indexer_rope_interleave", "index_rope_interleaved");
  const std::optional<Value> types = config.find("mlp_layer_types");
  if (!types) return;
  model.dense_layers = 0;
  int layer = 0;
  for (const Value& type : types->items()) {
    if (type.word(words("dense", "sparse")) == 0 && model.dense_layers++ != layer) {
      types->refuse("is not supported: only leading layers can be without experts");
    }
    ++layer;
  }
}

// transformers 5 saves the pattern as a list, in which it once used the last two names.
void read_block_pattern(const Config& config, Model& model) {
  const std::optional<Value> types =
      config.find(config.find("layer_types") ? "layer_types" : "layers_block_type");
  if (types) {
    constexpr auto kTypes =
        words("linear_attention", "full_attention", "mlp", "moe", "mamba", "attention");
    for (const Value& type : types->items())
      model.block_pattern += std::string_view("M*-EM*").at(type.word(kTypes));
  } else {
    config.require("hybrid_override_pattern", "block_pattern");
  }
  model.layers = static_cast<int>(model.block_pattern.size());
}

void read_mamba(const Config& config) {
  config.forbid("use_bias", "a bias in Mamba's projections");
  if (!config.is_on("use_conv_bias")) {
    config.at("use_conv_bias")
        .refuse("is not supported: Mamba's convolution is modelled with a bias");
  }
  config.require("mamba_num_heads", "mamba_heads");
  config.require("mamba_head_dim", "mamba_head_dim");
  config.require("ssm_state_size", "mamba_state_dim");
  // Of two names for one size, transformers prefers the second.
  for (const std::string_view key : {"n_groups", "mamba_n_groups"})
    config.copy(key, "mamba_groups");
  for (const std::string_view key : {"conv_kernel", "mamba_d_conv"})
    config.copy(key, "conv_kernel");
  for (const std::string_view key : {"chunk_size", "mamba_chunk_size"})
    config.copy(key, "mamba_chunk");
}

void read_nemotron_h(const Config& config, Model& model) {
  read_block_pattern(config, model);
  config.require("hidden_size", "hidden");
  config.require("intermediate_size", "ffn_hidden");
  config.require("num_attention_heads", "heads");
  config.require("vocab_size", "vocab");
  config.copy("num_key_value_heads", "kv_heads");
  config.copy("head_dim", "head_dim");
  config.copy("layer_norm_epsilon", "norm_epsilon");
  config.copy("num_nextn_predict_layers", "mtp_layers");
  config.forbid("mlp_bias", "a bias in the dense MLPs alone");
  read_activation(config.at("mlp_hidden_act"), model);
  read_dropout(config, "attention_dropout", {}, model);
  model.gated_mlp = false;
  model.positions = Positions::none;  // the Mamba layers carry the order
  if (model.block_pattern.find('M') != std::string::npos) read_mamba(config);
  if (model.block_pattern.find('E') == std::string::npos) return;
  if (const std::optional<Value> latent = config.find("moe_latent_size")) {
    latent->refuse("is not supported: experts in a latent space are not modelled");
  }
  read_experts(config, "n_routed_experts");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  config.require("moe_shared_expert_intermediate_size", "shared_expert_ffn_hidden");
  read_grouped_router(config, model);
}

void read_gemma(const Config& config, Model& model) {
  read_decoder(config, model);
  read_attention_bias(config);
  config.forbid("use_bidirectional_attention", "attention without a causal mask");
  if (const auto name = config.find("hidden_activation")) read_activation(*name, model);
  model.norm_zero_centered = true;
}

void read_gemma2(const Config& config, Model& model) {
  read_gemma(config, model);
  model.post_norms = true;
  read_periodic_windows(config, 2, model);
}

void read_gemma3(const Config& config, Model& model) {
  read_gemma(config, model);
  model.post_norms = true;
  model.qk_norm = true;
  read_periodic_windows(config, config.at("sliding_window_pattern").integer({1, kMaxLayers}),
                        model);
}

void read_gpt_oss(const Config& config, Model& model) {
  read_decoder(config, model);
  read_attention_bias(config);
  read_experts(config, "num_local_experts");
  read_periodic_windows(config, 2, model);
  model.mlp_bias = model.router_bias = model.attention_sinks = true;
  config.require("swiglu_alpha", "swiglu_alpha");
  config.require("swiglu_limit", "swiglu_limit");
  model.swiglu_offset = 1;
  if (config.find("rope_parameters") || config.find("rope_scaling")) return;
  model.rotary_scaling = RotaryScaling::yarn;
  model.rotary_scaling_factor = 32;
  model.rotary_original_positions = 4096;
  model.yarn_truncate = false;
}

void read_gpt_neox(const Config& config, Model& model) {
  config.copy("rotary_emb_base", "rotary_base");
  config.copy("rotary_pct", "rotary_fraction");
  read_decoder(config, model);
  read_attention_bias(config);
  config.copy("layer_norm_eps", "norm_epsilon");
  config.copy("use_parallel_residual", "parallel_residual");
  model.norm = Norm::layer;
  model.gated_mlp = false;
  model.mlp_bias = true;
}

void read_gpt2(const Config& config, Model& model) {
  config.forbid("add_cross_attention", "cross-attention");
  config.require("n_layer", "layers");
  config.require("n_embd", "hidden");
  config.require("n_head", "heads");
  config.require("vocab_size", "vocab");
  config.require("n_positions", "max_positions");
  model.ffn_hidden = 4 * model.hidden;
  config.copy("n_inner", "ffn_hidden");
  config.copy("tie_word_embeddings", "tied_embeddings");
  config.copy("layer_norm_epsilon", "norm_epsilon");
  read_activation(config.at("activation_function"), model);
  read_dropout(config, "attn_pdrop", {"resid_pdrop"}, model);
  if (!config.is_on("scale_attn_weights")) keep_in_config("scale_attn_weights", model);
  if (config.is_on("scale_attn_by_inverse_layer_idx"))
    keep_in_config("scale_attn_by_inverse_layer_idx", model);
  model.norm = Norm::layer;
  model.positions = Positions::learned;
  model.gated_mlp = false;
  model.qkv_bias = model.attention_output_bias = model.mlp_bias = true;
}

constexpr std::string_view kDeepseekV3Defaults =
    "{rms_norm_eps: 1e-6, q_lora_rank: 1536, n_shared_experts: 1, first_k_dense_replace: 3,"
    " scoring_func: sigmoid, routed_scaling_factor: 2.5, norm_topk_prob: true, n_group: 8,"
    " topk_group: 4}";
constexpr std::string_view kGemma3Defaults =
    "{num_hidden_layers: 26, hidden_size: 2304, intermediate_size: 9216, num_attention_heads: 8,"
    " num_key_value_heads: 4, head_dim: 256, vocab_size: 262208, tie_word_embeddings: true,"
    " hidden_activation: gelu, rms_norm_eps: 1e-6, rope_theta: 1e6, sliding_window: 4096,"
    " sliding_window_pattern: 6, max_position_embeddings: 131072}";

constexpr auto kFamilies = std::to_array<HfFamily>({
    {"deepseek_v2", read_deepseek,
     "{rms_norm_eps: 1e-6, q_lora_rank: 1536, n_shared_experts: 2, topk_method: greedy}"},
    {"deepseek_v3", read_deepseek, kDeepseekV3Defaults},
    {"deepseek_v32", read_sparse_deepseek, kDeepseekV3Defaults},
    {"gemma", read_gemma,
     "{num_key_value_heads: 16, head_dim: 256, tie_word_embeddings: true, hidden_act: gelu,"
     " rms_norm_eps: 1e-6}"},
    {"gemma2", read_gemma2,
     "{num_key_value_heads: 4, head_dim: 256, tie_word_embeddings: true, hidden_activation: gelu,"
     " rms_norm_eps: 1e-6, sliding_window: 4096}"},
    {"gemma3", read_gemma3, kGemma3Defaults},
    {"gemma3_text", read_gemma3, kGemma3Defaults},
    {"glm_moe_dsa", read_sparse_deepseek,
     "{q_lora_rank: 2048, n_shared_experts: 1, first_k_dense_replace: 3, scoring_func: sigmoid,"
     " routed_scaling_factor: 2.5, norm_topk_prob: true, indexer_rope_interleave: true}"},
    {"gpt2", read_gpt2,
     "{tie_word_embeddings: true, activation_function: gelu, attn_pdrop: 0.1, resid_pdrop: 0.1,"
     " embd_pdrop: 0.1, scale_attn_weights: true}"},
    {"gpt_neox", read_gpt_neox,
     "{attention_bias: true, use_parallel_residual: true, rotary_pct: 0.25}"},
    {"gpt_oss", read_gpt_oss,
     "{num_key_value_heads: 8, head_dim: 64, attention_bias: true, sliding_window: 128,"
     " rope_theta: 150000, swiglu_alpha: 1.702, swiglu_limit: 7}"},
    {"kimi_k2", read_deepseek, kDeepseekV3Defaults},
    {"llama", read_llama, "{rms_norm_eps: 1e-6}"},
    {"mistral", read_mistral, "{num_key_value_heads: 8, rms_norm_eps: 1e-6, sliding_window: 4096}"},
    {"mixtral", read_mixtral, "{num_key_value_heads: 8, rope_theta: 1e6}"},
    {"nemotron_h", read_nemotron_h,
     "{num_key_value_heads: 8, head_dim: 128, mlp_hidden_act: relu2, n_groups: 8,"
     " use_conv_bias: true, scoring_func: sigmoid, norm_topk_prob: true}"},
    {"phi3", read_phi3, "{original_max_position_embeddings: 4096}"},
    {"qwen2", read_qwen2,
     "{num_key_value_heads: 32, rms_norm_eps: 1e-6, sliding_window: 4096, max_window_layers: 28}"},
    {"qwen2_moe", read_qwen2_moe,
     "{num_key_value_heads: 16, rms_norm_eps: 1e-6, qkv_bias: true, sliding_window: 4096,"
     " max_window_layers: 28}"},
    {"qwen3", read_qwen3,
     "{num_key_value_heads: 32, head_dim: 128, rms_norm_eps: 1e-6, sliding_window: 4096,"
     " max_window_layers: 28}"},
    {"qwen3_vl", read_qwen3, "{rms_norm_eps: 1e-6}"},
    {"qwen3_moe", read_qwen3_moe,
     "{num_key_value_heads: 4, rms_norm_eps: 1e-6, sliding_window: 4096}"},
    {"qwen3_next", read_qwen3_next,
     "{num_key_value_heads: 2, head_dim: 256, rms_norm_eps: 1e-6, partial_rotary_factor: 0.25,"
     " norm_topk_prob: true, full_attention_interval: 4, linear_conv_kernel_dim: 4}"},
});

}  // namespace

const HfFamily& family_of(const Value& model_type) {
  std::vector<std::string> known;
  for (const HfFamily& family : kFamilies) {
    if (model_type.is(family.model_type)) return family;
    known.emplace_back(family.model_type);
  }
  model_type.refuse(
      fmt::format("is an architecture that autotune cannot model; it reads {}", one_of(known)));
}

}  // namespace autotune
