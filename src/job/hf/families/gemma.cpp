// Gemma 1 to 4.

#include <algorithm>
#include <array>

#include "src/job/hf/families.h"
#include "src/job/hf/keys.h"
#include "src/job/hf/layers.h"

namespace autotune {
namespace {

void read_gemma_decoder(const Config& config, Model& model) {
  read_decoder(config, model);
  read_attention_bias(config);
  config.forbid("use_bidirectional_attention", "attention without a causal mask");
  if (const auto name = config.find("hidden_activation")) read_activation(*name, model);
  model.norm_zero_centered = true;
}

void read_gemma(const Config& config, Model& model) {
  read_gemma_decoder(config, model);
  model.norm_in_fp32 = true;
}

void read_gemma2(const Config& config, Model& model) {
  read_gemma_decoder(config, model);
  model.post_norms = true;
  read_periodic_windows(config, 2, model);
}

void read_gemma3(const Config& config, Model& model) {
  read_gemma_decoder(config, model);
  model.post_norms = true;
  model.qk_norm = true;
  read_periodic_windows(config, config.at("sliding_window_pattern").integer({1, kMaxLayers}),
                        model);
}

// Its dense MLP stays, and so is a shared expert.
void read_gemma4_experts(const Config& config, Model& model) {
  config.require("num_experts", "experts");
  config.require("top_k_experts", "top_k");
  config.require(config.either({"expert_intermediate_size", "moe_intermediate_size"}),
                 "expert_ffn_hidden");
  model.shared_expert_ffn_hidden = model.ffn_hidden;
  model.expert_norms = true;
}

// Layers with full attention have wider heads, and the last layer is always one of them.
void read_gemma4_layers(const Config& config, Model& model) {
  const LayerTest slides = read_windows(config, all_but_every(6), model);
  const bool shared = config.is_on("attention_k_eq_v");
  for (int layer = 0; layer < model.layers; ++layer) {
    if (slides(layer) && layer + 1 < model.layers) continue;
    LayerType& type = layer_at(model, layer);
    type.sliding_window = 0;
    type.keys_as_values = shared;
    if (config.find("per_layer_config")) continue;
    type.head_dim = config.count("global_head_dim");
    if (shared && config.find("num_global_key_value_heads"))
      type.kv_heads = config.count("num_global_key_value_heads");
  }
  read_per_layer_config(config, model);
}

void read_gemma4(const Config& config, Model& model) {
  if (config.count("hidden_size_per_layer_input") > 0)
    config.at("hidden_size_per_layer_input")
        .refuse("is not supported: an embedding for each layer is not modelled");
  if (config.count("num_kv_shared_layers") > 0)
    config.at("num_kv_shared_layers")
        .refuse("is not supported: layers that share keys and values are not modelled");
  Config text = config;
  text.drop({"rope_parameters"});
  const std::optional<Value> both_ways = config.find("use_bidirectional_attention");
  if (both_ways && both_ways->is("all"))
    both_ways->refuse("is not supported: attention without a causal mask is not modelled");
  text.drop({"use_bidirectional_attention"});
  read_gemma_decoder(text, model);
  keep_in_config("rope_parameters", model);
  model.norm_zero_centered = false;
  model.post_norms = model.qk_norm = model.value_norm = true;
  if (config.find("final_logit_softcapping")) model.soft_cap = SoftCap::logits;
  if (config.is_on("enable_moe_block")) read_gemma4_experts(config, model);
  read_gemma4_layers(config, model);
  model.peft_skips_experts = true;
}

constexpr std::string_view kGemma3Defaults =
    "{num_hidden_layers: 26, hidden_size: 2304, intermediate_size: 9216, num_attention_heads: 8,"
    " num_key_value_heads: 4, head_dim: 256, vocab_size: 262208, tie_word_embeddings: true,"
    " hidden_activation: gelu, rms_norm_eps: 1e-6, rope_theta: 1e6, sliding_window: 4096,"
    " sliding_window_pattern: 6, max_position_embeddings: 131072}";
constexpr std::string_view kGemma4Defaults =
    "{num_key_value_heads: 4, head_dim: 256, global_head_dim: 512, tie_word_embeddings: true,"
    " hidden_activation: gelu, rms_norm_eps: 1e-6, sliding_window: 512,"
    " hidden_size_per_layer_input: 256}";

constexpr auto kGemmaFamilies = std::to_array<HfFamily>({
    {"gemma", read_gemma,
     "{num_key_value_heads: 16, head_dim: 256, tie_word_embeddings: true, hidden_act: gelu,"
     " rms_norm_eps: 1e-6}"},
    {"gemma2", read_gemma2,
     "{num_key_value_heads: 4, head_dim: 256, tie_word_embeddings: true, hidden_activation: gelu,"
     " rms_norm_eps: 1e-6, sliding_window: 4096}"},
    {"gemma3", read_gemma3, kGemma3Defaults},
    {"gemma3_text", read_gemma3, kGemma3Defaults},
    {"gemma4", read_gemma4, kGemma4Defaults},
    {"gemma4_text", read_gemma4, kGemma4Defaults},
});

}  // namespace

std::span<const HfFamily> gemma_families() { return kGemmaFamilies; }

}  // namespace autotune
