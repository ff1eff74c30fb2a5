#include "src/job/hf/keys.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "src/text/text.h"

namespace autotune {
namespace {

double number_or(const Config& config, std::string_view key, double otherwise) {
  const std::optional<Value> value = config.find(key);
  return value ? value->number({0, 1000}) : otherwise;
}

// A config has three ways to state what scales the rotation. All become one yarn_mscale.
void read_yarn(const Config& rope, Model& model) {
  rope.copy("beta_fast", "yarn_beta_fast");
  rope.copy("beta_slow", "yarn_beta_slow");
  rope.copy("truncate", "yarn_truncate");
  const double step = 0.1 * std::log(model.rotary_scaling_factor);
  if (step <= 0) return;
  const double all_dim = number_or(rope, "mscale_all_dim", 0);
  const double mscale = all_dim > 0 ? number_or(rope, "mscale", 0) : 0;
  const bool latent = model.kv_lora_rank > 0;
  if (latent) model.yarn_mscale_all_dim = all_dim;
  if (!rope.find("attention_factor") && (all_dim == 0 || (latent && mscale > 0))) {
    model.yarn_mscale = mscale > 0 ? mscale : 1;
    return;
  }
  const double divisor = 1 + step * all_dim;
  const double factor =
      number_or(rope, "attention_factor", mscale > 0 ? (1 + step * mscale) / divisor : 1 + step);
  model.yarn_mscale = (factor * (latent ? divisor : 1) - 1) / step;
}

void read_rope_parameters(const Config& rope, Model& model) {
  rope.copy("rope_theta", "rotary_base");
  rope.copy("partial_rotary_factor", "rotary_fraction");
  const std::optional<Value> type = rope.find(rope.find("rope_type") ? "rope_type" : "type");
  if (!type && rope.find("factor")) rope.at("factor").refuse("needs a rope_type beside it");
  if (type && type->is("mrope")) return;  // on text, its three axes are one
  // The first four are in the order of RotaryScaling; the rest are its `other`.
  constexpr auto kTypes = words("default", "linear", "llama3", "yarn", "dynamic", "longrope", "su");
  model.rotary_scaling =
      std::min(static_cast<RotaryScaling>(type ? type->word(kTypes) : 0), RotaryScaling::other);
  if (model.rotary_scaling == RotaryScaling::none) return;
  rope.copy("factor", "rotary_scaling_factor");
  rope.copy("original_max_position_embeddings", "rotary_original_positions");
  if (model.rotary_scaling == RotaryScaling::yarn) read_yarn(rope, model);
  if (model.rotary_scaling != RotaryScaling::llama3) return;
  if (number_or(rope, "low_freq_factor", 1) != 1) keep_in_config("low_freq_factor", model);
  if (number_or(rope, "high_freq_factor", 4) != 4) keep_in_config("high_freq_factor", model);
}

// transformers 4 wrote rope_theta and rope_scaling; 5 writes rope_parameters, which Gemma 3 has
// for each type of layer.
void read_rotary(const Config& config, Model& model) {
  config.copy("rope_theta", "rotary_base");
  config.copy("partial_rotary_factor", "rotary_fraction");
  for (const std::string_view key : {"rope_parameters", "rope_scaling"}) {
    if (const std::optional<Config> rope = config.inner(key, model)) {
      read_rope_parameters(rope->inner("full_attention", model).value_or(*rope), model);
    }
  }
  if (model.rotary_scaling == RotaryScaling::yarn && model.rotary_original_positions == 0)
    config.copy("max_position_embeddings", "rotary_original_positions");
}

}  // namespace

void keep_in_config(std::string_view key, Model& model) {
  if (model.config_only.find(key) != std::string::npos) return;
  model.config_only += fmt::format("{}{}", model.config_only.empty() ? "" : ", ", key);
}

void read_activation(const Value& name, Model& model) {
  const std::string text = lower_case(name.text());
  if (text == "silu" || text == "swish") {
    model.activation = Activation::silu;
  } else if (text == "quick_gelu") {
    model.activation = Activation::silu;
    model.swiglu_alpha = kQuickGeluAlpha;
  } else if (text.starts_with("gelu")) {
    model.activation = Activation::gelu;
  } else if (text == "relu2") {
    model.activation = Activation::squared_relu;
  } else {
    name.refuse("is not supported; the activations are silu, gelu and relu2");
  }
}

void read_dropout(const Config& config, std::string_view attention,
                  std::initializer_list<std::string_view> hidden, Model& model) {
  const auto rate_of = [&config](std::string_view key) {
    const std::optional<Value> rate = config.find(key);
    return rate ? rate->number({0, 1}) : 0;
  };
  double hidden_rate = 0;
  for (const std::string_view key : hidden) hidden_rate = std::max(hidden_rate, rate_of(key));
  if (rate_of(attention) == 0 && hidden_rate == 0) return;
  model.dropout = true;
  model.attention_dropout = rate_of(attention);
  model.hidden_dropout = hidden_rate;
  if (config.find("embd_pdrop") && rate_of("embd_pdrop") != hidden_rate)
    keep_in_config("embd_pdrop", model);
}

void read_attention_bias(const Config& config) {
  config.copy("attention_bias", "qkv_bias");
  config.copy("attention_bias", "attention_output_bias");
}

void read_decoder(const Config& config, Model& model) {
  config.require("num_hidden_layers", "layers");
  config.require("hidden_size", "hidden");
  config.require("intermediate_size", "ffn_hidden");
  config.require("num_attention_heads", "heads");
  config.require("vocab_size", "vocab");
  config.copy("num_key_value_heads", "kv_heads");
  config.copy("head_dim", "head_dim");
  config.copy("tie_word_embeddings", "tied_embeddings");
  config.copy("rms_norm_eps", "norm_epsilon");
  if (const std::optional<Value> name = config.find("hidden_act")) read_activation(*name, model);
  read_dropout(config, "attention_dropout", {"hidden_dropout", "resid_pdrop"}, model);
  read_rotary(config, model);
}

// As vLLM derives it. Linear and dynamic scaling stretch the positions that the config states. The
// other kinds, and all of Gemma 3's, state the stretched length.
void read_context_length(const Config& config, bool states_scaled, Model& model) {
  const std::optional<Value> stated = config.find("model_max_length");
  const std::optional<Value> positions = stated ? stated : config.find("max_position_embeddings");
  if (!positions) return;
  double length = positions->number({0, std::numeric_limits<double>::max()});
  for (const std::string_view key : {"rope_parameters", "rope_scaling"}) {
    const std::optional<Config> rope = config.inner(key, model);
    if (!rope || states_scaled) continue;
    const std::optional<Value> type = rope->find(rope->find("rope_type") ? "rope_type" : "type");
    if (!type || !(type->is("linear") || type->is("dynamic"))) continue;
    length *= model.rotary_scaling_factor;
    break;
  }
  model.context_length = static_cast<int>(std::min<double>(length, kMaxRequestTokens));
}

void read_experts(const Config& config, std::string_view usual_key) {
  std::string_view key = usual_key;
  for (const std::string_view other : {"num_local_experts", "num_experts"}) {
    if (!config.find(key) && config.find(other)) key = other;
  }
  config.require(key, "experts");
  config.require("num_experts_per_tok", "top_k");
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

void keep_unless(const Config& config, std::string_view key, double usual, Model& model) {
  const std::optional<Value> value = config.find(key);
  if (value && value->number({0, std::numeric_limits<double>::max()}) != usual)
    keep_in_config(key, model);
}

}  // namespace autotune
