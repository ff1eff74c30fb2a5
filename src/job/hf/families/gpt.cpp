// GPT-2, GPT-NeoX and gpt-oss.

#include <algorithm>
#include <array>

#include "src/job/hf/families.h"
#include "src/job/hf/keys.h"
#include "src/job/hf/layers.h"

namespace autotune {
namespace {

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

constexpr auto kGptFamilies = std::to_array<HfFamily>({
    {"gpt2", read_gpt2,
     "{tie_word_embeddings: true, activation_function: gelu, attn_pdrop: 0.1, resid_pdrop: 0.1,"
     " embd_pdrop: 0.1, scale_attn_weights: true}"},
    {"gpt_neox", read_gpt_neox,
     "{attention_bias: true, use_parallel_residual: true, rotary_pct: 0.25}"},
    {"gpt_oss", read_gpt_oss,
     "{num_key_value_heads: 8, head_dim: 64, attention_bias: true, sliding_window: 128,"
     " rope_theta: 150000, swiglu_alpha: 1.702, swiglu_limit: 7}"},
});

}  // namespace

std::span<const HfFamily> gpt_families() { return kGptFamilies; }

}  // namespace autotune
