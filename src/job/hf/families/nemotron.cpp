// NVIDIA's hybrids, and the Llamas whose layers it has searched.

#include <algorithm>
#include <array>

#include "src/job/hf/families.h"
#include "src/job/hf/keys.h"
#include "src/job/hf/layers.h"

namespace autotune {
namespace {

// transformers 5 saves a pattern as a list, in which it once used the last two names.
std::string letters_of(const Value& pattern) {
  if (!pattern.node().is_list()) return pattern.text();
  constexpr auto kTypes =
      words("linear_attention", "full_attention", "mlp", "moe", "mamba", "attention");
  std::string letters;
  for (const Value& type : pattern.items())
    letters += std::string_view("M*-EM*").at(type.word(kTypes));
  return letters;
}

void read_block_pattern(const Config& config, Model& model) {
  model.block_pattern = letters_of(
      config.at(config.either({"layer_types", "layers_block_type", "hybrid_override_pattern"})));
  model.layers = static_cast<int>(model.block_pattern.size());
}

void require_usual_mtp(const Config& config, const Model& model) {
  const std::optional<Value> pattern =
      config.find(config.either({"mtp_hybrid_override_pattern", "mtp_layers_block_type"}));
  const bool experts = model.block_pattern.find('E') != std::string::npos;
  if (!pattern || letters_of(*pattern) == (experts ? "*E" : "*-")) return;
  pattern->refuse(fmt::format("is not supported: an MTP layer is modelled as attention and then {}",
                              experts ? "experts" : "an MLP"));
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
  if (model.mtp_layers > 0) require_usual_mtp(config, model);
  config.forbid("mlp_bias", "a bias in the dense MLPs alone");
  read_activation(config.at("mlp_hidden_act"), model);
  read_dropout(config, "attention_dropout", {}, model);
  model.gated_mlp = false;
  model.positions = Positions::none;  // the Mamba layers carry the order
  if (model.block_pattern.find('M') != std::string::npos) read_mamba(config);
  if (model.block_pattern.find('E') == std::string::npos) return;
  config.copy("moe_latent_size", "expert_latent");
  read_experts(config, "n_routed_experts");
  config.require("moe_intermediate_size", "expert_ffn_hidden");
  config.require("moe_shared_expert_intermediate_size", "shared_expert_ffn_hidden");
  read_grouped_router(config, model);
  model.peft_skips_experts = true;
}

// One of a searched layer's two blocks; none if the search has removed it.
std::optional<Config> searched_block(const Config& layer, std::string_view key, Model& model) {
  std::optional<Config> block = layer.inner(key, model);
  if (!block) layer.at(key).refuse("must be an object");
  if (block->is_on("no_op")) return std::nullopt;
  block->forbid("replace_with_linear", "a block that is one linear layer");
  for (const std::string_view setting : {"sparsify", "window_length", "num_sink_tokens"}) {
    if (block->find(setting))
      block->at(setting).refuse("is not supported: it is not modelled in searched layers");
  }
  return block;
}

// ffn_mult counts the weights of an MLP without a gate, so a gated one is two thirds as wide.
int searched_width(const Config& ffn, const Model& model) {
  constexpr int kMultiple = 256;
  if (!ffn.find("ffn_mult")) return ffn.at("intermediate_size").integer(kAnyCount);
  const auto width = static_cast<int>(2 * ffn.at("ffn_mult").number({0, 256}) * model.hidden / 3);
  return (width + kMultiple - 1) / kMultiple * kMultiple;
}

void read_searched_layer(const Value& entry, LayerType& type, Model& model) {
  if (!entry.node().is_map()) entry.refuse("must be an object");
  const Config layer(entry.node(), model);
  const std::optional<Config> attention = searched_block(layer, "attention", model);
  const std::optional<Config> ffn = searched_block(layer, "ffn", model);
  if (!attention && !ffn) entry.refuse("is not supported: a layer with no blocks is not modelled");
  if (attention) {
    type.kv_heads = model.heads / attention->at("n_heads_in_group").integer({1, 1.0 * model.heads});
    model.kv_heads = std::max(model.kv_heads, *type.kv_heads);
  } else {
    type.mixer = LayerMixer::none;
  }
  if (ffn) {
    type.ffn_hidden = searched_width(*ffn, model);
    model.ffn_hidden = std::max(model.ffn_hidden, *type.ffn_hidden);
  } else {
    type.mlp = LayerMlp::none;
  }
}

void read_nemotron_nas(const Config& config, Model& model) {
  Config text = config;
  text.drop({"intermediate_size", "num_key_value_heads"});
  text.add_defaults("{intermediate_size: 0}");
  read_decoder(text, model);
  read_attention_bias(config);
  config.copy("mlp_bias", "mlp_bias");
  int layer = 0;
  for (const Value& entry : items_by_layer(config, "block_configs", model))
    read_searched_layer(entry, layer_at(model, layer++), model);
}

constexpr auto kNemotronFamilies = std::to_array<HfFamily>({
    {"nemotron_h", read_nemotron_h,
     "{num_key_value_heads: 8, head_dim: 128, mlp_hidden_act: relu2, n_groups: 8,"
     " use_conv_bias: true, scoring_func: sigmoid, norm_topk_prob: true}"},
    {"nemotron-nas", read_nemotron_nas, "{}"},
});

}  // namespace

std::span<const HfFamily> nemotron_families() { return kNemotronFamilies; }

}  // namespace autotune
