// Qwen's families, and MiMo, which is Qwen2 with MTP layers.

#include <algorithm>
#include <array>

#include "src/job/hf/families.h"
#include "src/job/hf/keys.h"
#include "src/job/hf/layers.h"

namespace autotune {
namespace {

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

void read_mimo(const Config& config, Model& model) {
  read_qwen2(config, model);
  config.copy("num_nextn_predict_layers", "mtp_layers");
}

void read_qwen_experts(const Config& config, Model& model) {
  read_experts(config, "num_experts");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  model.router_normalize = config.is_on("norm_topk_prob");
  const int step =
      config.find("decoder_sparse_step") ? config.count("decoder_sparse_step", {1, kMaxLayers}) : 1;
  const std::optional<Value> listed = config.find("mlp_only_layers");
  const LayerTest dense = listed ? listed_layers(*listed) : all_but_every(1);
  set_experts([&](int layer) { return (layer + 1) % step == 0 && !dense(layer); }, model);
}

void read_gated_shared_expert(const Config& config, Model& model) {
  config.require("shared_expert_intermediate_size", "shared_expert_ffn_hidden");
  model.shared_expert_gate = model.shared_expert_ffn_hidden > 0;
}

void read_qwen2_moe(const Config& config, Model& model) {
  read_decoder(config, model);
  read_qwen_experts(config, model);
  config.copy("qkv_bias", "qkv_bias");
  read_gated_shared_expert(config, model);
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

void read_qwen3_5(const Config& config, Model& model) {
  read_decoder(config, model);
  read_attention_bias(config);
  model.qk_norm = model.attention_output_gate = model.norm_zero_centered = true;
  const LayerTest linear =
      layers_with(config, "layer_types", "linear_attention", "full_attention", model,
                  all_but_every(config.at("full_attention_interval").integer({1, kMaxLayers})));
  bool any = false;
  for (int layer = 0; layer < model.layers; ++layer) {
    any = any || linear(layer);
    if (linear(layer)) layer_at(model, layer).mixer = LayerMixer::linear;
  }
  if (!any) return;
  config.require("linear_num_value_heads", "linear_value_heads");
  config.require("linear_num_key_heads", "linear_key_heads");
  config.require("linear_key_head_dim", "linear_key_head_dim");
  config.require("linear_value_head_dim", "linear_value_head_dim");
  config.require("linear_conv_kernel_dim", "conv_kernel");
}

void read_qwen3_next(const Config& config, Model& model) {
  read_qwen3_5(config, model);
  read_qwen_experts(config, model);
  read_gated_shared_expert(config, model);
}

// Every layer has experts, whatever Qwen3-Next's keys say.
void read_qwen3_5_moe(const Config& config, Model& model) {
  Config text = config;
  text.drop({"decoder_sparse_step", "mlp_only_layers"});
  read_qwen3_next(text, model);
  model.router_normalize = true;
  model.peft_skips_experts = true;
}

void read_qwen3_vl_moe(const Config& config, Model& model) {
  read_qwen3_moe(config, model);
  model.router_normalize = true;
  model.peft_skips_experts = true;
}

constexpr std::string_view kQwen2Defaults =
    "{num_key_value_heads: 32, rms_norm_eps: 1e-6, sliding_window: 4096, max_window_layers: 28}";
constexpr std::string_view kQwen25VlDefaults =
    "{num_key_value_heads: 8, rope_theta: 1e6, sliding_window: 4096, max_window_layers: 80}";
constexpr std::string_view kQwen3VlDefaults =
    "{num_key_value_heads: 32, head_dim: 128, rms_norm_eps: 1e-6, rope_theta: 5e5}";
constexpr std::string_view kQwen3VlMoeDefaults =
    "{num_key_value_heads: 16, rms_norm_eps: 1e-6, rope_theta: 5e5}";
constexpr std::string_view kQwen35Defaults =
    "{num_key_value_heads: 4, head_dim: 256, rms_norm_eps: 1e-6, partial_rotary_factor: 0.25,"
    " full_attention_interval: 4, linear_conv_kernel_dim: 4}";
constexpr std::string_view kQwen35MoeDefaults =
    "{num_key_value_heads: 2, head_dim: 256, rms_norm_eps: 1e-6, partial_rotary_factor: 0.25,"
    " full_attention_interval: 4, linear_conv_kernel_dim: 4, intermediate_size: 0}";

constexpr auto kQwenFamilies = std::to_array<HfFamily>({
    {"mimo", read_mimo, kQwen2Defaults},
    {"qwen2", read_qwen2, kQwen2Defaults},
    {"qwen2_5_vl", read_qwen2, kQwen25VlDefaults},
    {"qwen2_5_vl_text", read_qwen2, kQwen25VlDefaults},
    {"qwen2_moe", read_qwen2_moe,
     "{num_key_value_heads: 16, rms_norm_eps: 1e-6, qkv_bias: true, sliding_window: 4096,"
     " max_window_layers: 28}"},
    {"qwen3", read_qwen3,
     "{num_key_value_heads: 32, head_dim: 128, rms_norm_eps: 1e-6, sliding_window: 4096,"
     " max_window_layers: 28}"},
    {"qwen3_moe", read_qwen3_moe,
     "{num_key_value_heads: 4, rms_norm_eps: 1e-6, sliding_window: 4096}"},
    {"qwen3_next", read_qwen3_next,
     "{num_key_value_heads: 2, head_dim: 256, rms_norm_eps: 1e-6, partial_rotary_factor: 0.25,"
     " norm_topk_prob: true, full_attention_interval: 4, linear_conv_kernel_dim: 4}"},
    {"qwen3_5", read_qwen3_5, kQwen35Defaults},
    {"qwen3_5_text", read_qwen3_5, kQwen35Defaults},
    {"qwen3_5_moe", read_qwen3_5_moe, kQwen35MoeDefaults},
    {"qwen3_5_moe_text", read_qwen3_5_moe, kQwen35MoeDefaults},
    {"qwen3_vl", read_qwen3, kQwen3VlDefaults},
    {"qwen3_vl_text", read_qwen3, kQwen3VlDefaults},
    {"qwen3_vl_moe", read_qwen3_vl_moe, kQwen3VlMoeDefaults},
    {"qwen3_vl_moe_text", read_qwen3_vl_moe, kQwen3VlMoeDefaults},
});

}  // namespace

std::span<const HfFamily> qwen_families() { return kQwenFamilies; }

}  // namespace autotune
