// Llama 1 to 3, and the families that differ from it in a few keys.

#include <algorithm>
#include <array>

#include "src/job/hf/families.h"
#include "src/job/hf/keys.h"
#include "src/job/hf/layers.h"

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
  model.joined_projections = JoinedProjections::all;
  // Phi-3's early configs say "yarn" for what is LongRoPE.
  if (model.rotary_scaling == RotaryScaling::none) return;
  model.rotary_scaling = RotaryScaling::other;
  config.copy("original_max_position_embeddings", "rotary_original_positions");
}

void read_ministral3(const Config& config, Model& model) {
  read_mistral(config, model);
  if (const std::optional<Config> rope = config.inner("rope_parameters", model))
    keep_unless(*rope, "llama_4_scaling_beta", 0, model);
}

// Its language model is of a family of its own.
void read_mistral3(const Config& config, Model& model) {
  const Value type = config.at("model_type");
  if (!type.is("mistral") && !type.is("ministral") && !type.is("ministral3"))
    type.refuse(
        "is not supported as the language model of mistral3; autotune reads mistral, ministral and "
        "ministral3");
  const HfFamily& family = family_of(type);
  Config text = config;
  text.add_defaults(family.defaults);
  family.read(text, model);
}

void read_granite(const Config& config, Model& model) {
  read_llama(config, model);
  for (const std::string_view key :
       {"embedding_multiplier", "residual_multiplier", "logits_scaling"})
    keep_unless(config, key, 1, model);
  keep_in_config("attention_multiplier", model);  // in place of 1 / sqrt(head_dim)
}

void read_granite_moe(const Config& config, Model& model) {
  read_granite(config, model);
  read_experts(config, "num_local_experts");
  model.peft_skips_experts = true;
}

void read_glm4(const Config& config, Model& model) {
  read_decoder(config, model);
  config.copy("attention_bias", "qkv_bias");
  model.post_norms = true;
  model.soft_cap = SoftCap::none;
  model.norm_in_fp32 = false;
  model.joined_projections = JoinedProjections::mlp;
  keep_in_config("rope_interleave", model);
}

void read_clipped_llama(const Config& config, Model& model) {
  read_decoder(config, model);
  read_attention_bias(config);
  model.qkv_clip = config.find("clip_qkv").has_value();
}

void read_olmo(const Config& config, Model& model) {
  read_clipped_llama(config, model);
  model.norm = Norm::weightless;
}

void read_olmoe(const Config& config, Model& model) {
  read_clipped_llama(config, model);
  read_experts(config, "num_experts");
  model.router_normalize = config.is_on("norm_topk_prob");
  model.qk_norm = true;
  model.qk_norm_kind = QkNormKind::projection;
}

void read_olmo2(const Config& config, Model& model) {
  read_decoder(config, model);
  read_attention_bias(config);
  model.pre_norms = false;
  model.post_norms = model.qk_norm = true;
  model.qk_norm_kind = QkNormKind::projection;
}

void read_olmo3(const Config& config, Model& model) {
  read_olmo2(config, model);
  read_periodic_windows(config, 4, model);
}

constexpr auto kLlamaFamilies = std::to_array<HfFamily>({
    {"llama", read_llama, "{rms_norm_eps: 1e-6}"},
    {"mistral", read_mistral, "{num_key_value_heads: 8, rms_norm_eps: 1e-6, sliding_window: 4096}"},
    {"mixtral", read_mixtral, "{num_key_value_heads: 8, rope_theta: 1e6}"},
    {"phi3", read_phi3, "{original_max_position_embeddings: 4096}"},
    {"glm4", read_glm4,
     "{num_key_value_heads: 2, head_dim: 128, attention_bias: true, rms_norm_eps: 1.5625e-7,"
     " partial_rotary_factor: 0.5}"},
    {"granite", read_granite, "{rms_norm_eps: 1e-6}"},
    {"granitemoe", read_granite_moe, "{rms_norm_eps: 1e-6}"},
    {"ministral", read_mistral,
     "{num_key_value_heads: 8, rms_norm_eps: 1e-6, sliding_window: 4096}"},
    {"ministral3", read_ministral3,
     "{num_key_value_heads: 8, head_dim: 128, rope_parameters: {rope_type: yarn,"
     " rope_theta: 1e6, factor: 16, original_max_position_embeddings: 16384, mscale: 1,"
     " mscale_all_dim: 1, llama_4_scaling_beta: 0.1}}"},
    {"mistral3", read_mistral3, "{model_type: mistral}"},
    {"olmo", read_olmo, "{}"},
    {"olmo2", read_olmo2, "{}"},
    {"olmo3", read_olmo3, "{sliding_window: 4096, rope_theta: 5e5}"},
    {"olmoe", read_olmoe, "{}"},
});

}  // namespace

std::span<const HfFamily> llama_families() { return kLlamaFamilies; }

}  // namespace autotune
