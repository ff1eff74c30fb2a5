#include "src/job/model/complete_model.h"

#include <fmt/format.h>

#include <initializer_list>
#include <utility>

#include "autotune/error.h"
#include "model/layers/counts.h"
#include "model/layers/layer_types.h"
#include "model/layers/tower.h"
#include "src/job/fields.h"
#include "src/job/model/traced.h"
#include "src/job/model/vision.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kConvKernel = 4;
constexpr int kMambaChunk = 128;

using NamedSizes = std::initializer_list<std::pair<std::string_view, int>>;

[[noreturn]] void refuse_model(std::string_view name, std::string_view complaint) {
  const std::string key = fmt::format("model.{}", name);
  throw Error(key, fmt::format("{} {}", key, complaint));
}

void require(NamedSizes sizes, std::string_view reason) {
  for (const auto& [name, size] : sizes) {
    if (size == 0) refuse_model(name, fmt::format("is missing; {}", reason));
  }
}

void forbid(NamedSizes sizes, std::string_view missing) {
  for (const auto& [name, size] : sizes) {
    if (size == 0) continue;
    refuse_model(name,
                 fmt::format("= {} needs model.{}; give that, or set this to 0", size, missing));
  }
}

struct NamedFlag {
  template <class Member>
  NamedFlag(std::string_view key, Member member) : name(key), set(member != Member{}) {}

  std::string_view name;
  bool set;
};
using NamedFlags = std::initializer_list<NamedFlag>;

// For keys that are set, and are not modelled beside `feature`.
void exclude(NamedFlags keys, std::string_view feature) {
  for (const auto& [name, set] : keys) {
    if (set) refuse_model(name, fmt::format("is not modelled with {}; leave it out", feature));
  }
}

void complete_latent_attention(Model& model) {
  require({{"qk_nope_head_dim", model.qk_nope_head_dim},
           {"qk_rope_head_dim", model.qk_rope_head_dim},
           {"v_head_dim", model.v_head_dim}},
          "latent attention (kv_lora_rank) needs it");
  exclude({{"value_norm", model.value_norm},
           {"keys_as_values", model.keys_as_values},
           {"qkv_clip", model.qkv_clip},
           {"attention_head_gate", model.attention_head_gate},
           {"index_block", model.index_block},
           {"output_lora_rank", model.output_lora_rank}},
          "latent attention");
  model.kv_heads = model.heads;
  model.head_dim = model.qk_nope_head_dim + model.qk_rope_head_dim;
}

void complete_grouped_attention(Model& model) {
  forbid({{"q_lora_rank", model.output_lora_rank > 0 ? 0 : model.q_lora_rank},
          {"qk_nope_head_dim", model.qk_nope_head_dim},
          {"qk_rope_head_dim", model.qk_rope_head_dim}},
         "kv_lora_rank");
  if (model.v_head_dim > 0) {
    exclude({{"keys_as_values", model.keys_as_values},
             {"attention_output_gate", model.attention_output_gate}},
            "v_head_dim");
  }
  if (model.kv_heads == 0) model.kv_heads = model.output_lora_rank > 0 ? 1 : model.heads;
  if (model.heads % model.kv_heads != 0) {
    refuse_model("kv_heads", fmt::format("= {} does not divide the model's {} heads; use a divisor",
                                         model.kv_heads, model.heads));
  }
  if (model.head_dim != 0) return;
  if (model.hidden % model.heads != 0) {
    refuse_model("heads",
                 fmt::format("= {} does not divide hidden = {}; change it, or give head_dim",
                             model.heads, model.hidden));
  }
  model.head_dim = model.hidden / model.heads;
}

void check_compression(const Model& model) {
  if (model.output_lora_rank == 0) {
    if (model.residual_streams > 1)
      refuse_model("residual_streams", "is modelled only with model.output_lora_rank; set it to 1");
    return forbid(
        {{"output_groups", model.output_groups}, {"compress_ratio", model.compress_ratio}},
        "output_lora_rank");
  }
  constexpr std::string_view kName = "compressed attention (output_lora_rank)";
  require({{"q_lora_rank", model.q_lora_rank},
           {"output_groups", model.output_groups},
           {"sliding_window", model.sliding_window}},
          fmt::format("{} needs it", kName));
  exclude({{"kv_heads", model.kv_heads != 1},
           {"v_head_dim", model.v_head_dim},
           {"full_attention_every", model.full_attention_every},
           {"window_chunked", model.window_chunked},
           {"index_block", model.index_block},
           {"qk_norm", model.qk_norm},
           {"value_norm", model.value_norm},
           {"keys_as_values", model.keys_as_values},
           {"qkv_clip", model.qkv_clip},
           {"qkv_bias", model.qkv_bias},
           {"attention_output_bias", model.attention_output_bias},
           {"attention_output_gate", model.attention_output_gate},
           {"attention_head_gate", model.attention_head_gate},
           {"post_norms", model.post_norms},
           {"parallel_residual", model.parallel_residual},
           {"dropout", model.dropout}},
          kName);
  if (model.heads % model.output_groups != 0) {
    refuse_model("output_groups", fmt::format("= {} does not divide the {} heads; use a divisor",
                                              model.output_groups, model.heads));
  }
}

void complete_attention(Model& model) {
  if (model.kv_lora_rank > 0) {
    complete_latent_attention(model);
  } else {
    complete_grouped_attention(model);
  }
  check_compression(model);
}

void check_router_groups(const Model& model) {
  if (model.router_groups == 0) {
    forbid({{"router_group_top_k", model.router_group_top_k}}, "router_groups");
    return;
  }
  require({{"router_group_top_k", model.router_group_top_k}}, "router_groups needs it");
  if (model.experts % model.router_groups != 0) {
    refuse_model("router_groups", fmt::format("= {} does not divide the {} experts; use a divisor",
                                              model.router_groups, model.experts));
  }
  const int group = model.experts / model.router_groups;
  const int least = (model.top_k + group - 1) / group;
  if (model.router_group_top_k < least || model.router_group_top_k > model.router_groups) {
    refuse_model(
        "router_group_top_k",
        fmt::format("= {} does not suit top_k = {} in {} groups of {} experts; use {} to {}",
                    model.router_group_top_k, model.top_k, model.router_groups, group, least,
                    model.router_groups));
  }
}

void complete_experts(Model& model) {
  require({{"top_k", model.top_k}}, "say how many experts each token visits");
  if (model.top_k > model.experts) {
    refuse_model("top_k", fmt::format("= {} is more than the {} experts; lower it", model.top_k,
                                      model.experts));
  }
  if (model.dense_layers > model.layers) {
    refuse_model("dense_layers", fmt::format("= {} is more than the {} layers; lower it",
                                             model.dense_layers, model.layers));
  }
  if (model.dense_layers > 0) require({{"ffn_hidden", model.ffn_hidden}}, "dense_layers needs it");
  if (model.expert_ffn_hidden == 0) model.expert_ffn_hidden = model.ffn_hidden;
  require({{"expert_ffn_hidden", model.expert_ffn_hidden}}, "give the width of one expert");
  if (model.ffn_hidden == 0) model.ffn_hidden = model.expert_ffn_hidden;
  check_router_groups(model);
}

void complete_dense(Model& model) {
  forbid({{"top_k", model.top_k},
          {"expert_ffn_hidden", model.expert_ffn_hidden},
          {"shared_expert_ffn_hidden", model.shared_expert_ffn_hidden},
          {"dense_layers", model.dense_layers},
          {"router_groups", model.router_groups},
          {"expert_latent", model.expert_latent}},
         "experts");
  model.expert_norms = model.router_scales_inputs = model.router_in_fp32 = false;
  model.peft_skips_experts = false;
  require({{"ffn_hidden", model.ffn_hidden}}, "it has no default");
}

bool in_pattern(const Model& model, char block) {
  return model.block_pattern.find(block) != std::string::npos;
}

void check_block_pattern(const Model& model) {
  const std::string& pattern = model.block_pattern;
  if (const std::size_t at = pattern.find_first_not_of(block_letters()); at != std::string::npos) {
    refuse_model("block_pattern", fmt::format("has an unknown block at position {}; use only {}",
                                              at + 1, one_of(explained_block_letters())));
  }
  if (model.layers % std::ssize(pattern) != 0) {
    refuse_model("block_pattern",
                 fmt::format("has {} blocks, which do not divide the {} layers; give "
                             "one for each layer, or a part that repeats",
                             pattern.size(), model.layers));
  }
  if (in_pattern(model, 'E') != (model.experts > 0)) {
    refuse_model("experts", fmt::format("= {}, but block_pattern has {} E; change one of them",
                                        model.experts, model.experts > 0 ? "no" : "an"));
  }
  for (const auto& [name, size] : NamedSizes{{"dense_layers", model.dense_layers},
                                             {"sliding_window", model.sliding_window},
                                             {"linear_value_heads", model.linear_value_heads}}) {
    if (size > 0)
      refuse_model(name, fmt::format("= {} is not modelled with block_pattern; set it to 0", size));
  }
  if (model.parallel_residual)
    refuse_model("parallel_residual",
                 "needs two blocks in a layer; turn it off, or remove block_pattern");
}

void complete_mamba(Model& model) {
  const NamedSizes sizes{{"mamba_heads", model.mamba_heads},
                         {"mamba_head_dim", model.mamba_head_dim},
                         {"mamba_state_dim", model.mamba_state_dim},
                         {"mamba_groups", model.mamba_groups}};
  if (!in_pattern(model, 'M')) {
    forbid(sizes, "block_pattern with an M");
    model.mamba_chunk = 0;
    return;
  }
  require(sizes, "the Mamba layers (M) of block_pattern need it");
  if (model.mamba_heads % model.mamba_groups != 0) {
    refuse_model("mamba_groups",
                 fmt::format("= {} does not divide the {} mamba_heads; use a divisor",
                             model.mamba_groups, model.mamba_heads));
  }
  if (model.mamba_chunk == 0) model.mamba_chunk = kMambaChunk;
}

void complete_delta_net(Model& model) {
  if (model.linear_key_heads == 0) model.linear_key_heads = model.linear_value_heads;
  const NamedSizes sizes{{"linear_key_heads", model.linear_key_heads},
                         {"linear_key_head_dim", model.linear_key_head_dim},
                         {"linear_value_head_dim", model.linear_value_head_dim}};
  if (model.linear_value_heads == 0) return forbid(sizes, "linear_value_heads");
  require(sizes, "gated DeltaNet (linear_value_heads) needs it");
  if (model.linear_value_heads % model.linear_key_heads != 0) {
    refuse_model("linear_key_heads",
                 fmt::format("= {} does not divide the {} linear_value_heads; use a divisor",
                             model.linear_key_heads, model.linear_value_heads));
  }
  for (const auto& [name, size] :
       NamedSizes{{"sliding_window", model.sliding_window}, {"index_top_k", model.index_top_k}}) {
    if (size > 0)
      refuse_model(name,
                   fmt::format("= {} is not modelled with gated DeltaNet; set it to 0", size));
  }
}

void check_indexer(const Model& model) {
  const NamedSizes sizes{{"index_heads", model.index_heads},
                         {"index_head_dim", model.index_head_dim}};
  if (model.index_top_k == 0) {
    forbid({{"index_block", model.index_block}}, "index_top_k");
    return forbid(sizes, "index_top_k");
  }
  require(sizes, "sparse attention (index_top_k) needs it");
  if (model.output_lora_rank > 0)
    return require({{"compress_ratio", model.compress_ratio}},
                   "the indexer chooses among pooled keys");
  if (model.index_block == 0) {
    require({{"kv_lora_rank", model.kv_lora_rank}, {"q_lora_rank", model.q_lora_rank}},
            "without index_block, sparse attention (index_top_k) is latent attention, and its "
            "indexer reads the compressed queries");
  }
  if (model.sliding_window > 0) {
    refuse_model("sliding_window",
                 fmt::format("= {} is not modelled with sparse attention; set it to 0",
                             model.sliding_window));
  }
}

void complete_layer_kinds(Model& model) {
  if (!model.block_pattern.empty()) check_block_pattern(model);
  complete_mamba(model);
  complete_delta_net(model);
  check_indexer(model);
  if (model.mamba_heads == 0 && model.linear_value_heads == 0) {
    model.conv_kernel = 0;
  } else if (model.conv_kernel == 0) {
    model.conv_kernel = kConvKernel;
  }
  if (model.attention_output_gate && model.kv_lora_rank > 0) {
    refuse_model("attention_output_gate", "is not modelled with latent attention; turn it off");
  }
  if (model.conv_kernel > 0) exclude({{"pre_norms", !model.pre_norms}}, "Mamba or DeltaNet");
  if (model.sliding_window == 0) model.window_chunked = false;
  if (!model.qk_norm) model.qk_norm_kind = QkNormKind::head;
}

// The model's own keys say all that any layer has, so that its rules cover every layer.
void check_turned_off(const Model& model, const Model& sizes) {
  const auto other = [](int own, int whole) { return own != 0 && own != whole; };
  for (const auto& [name, differs] :
       NamedFlags{{"sliding_window", other(sizes.sliding_window, model.sliding_window)},
                  {"index_top_k", other(sizes.index_top_k, model.index_top_k)},
                  {"index_heads", other(sizes.index_heads, model.index_heads)},
                  {"attention_sinks", sizes.attention_sinks && !model.attention_sinks},
                  {"qk_norm", sizes.qk_norm && !model.qk_norm}}) {
    if (differs)
      refuse_model(name, "can only be turned off by a type; give its value in the model itself");
  }
}

void check_layer_type(const Model& model, const LayerType& type) {
  if (type.mixer == LayerMixer::none && type.mlp == LayerMlp::none)
    throw Error("", "it has neither a mixer nor an MLP; give it one, or leave the layer out");
  if (type.mixer == LayerMixer::linear)
    require({{"linear_value_heads", model.linear_value_heads}}, "mixer: linear needs it");
  if (type.mlp == LayerMlp::experts) require({{"experts", model.experts}}, "mlp: experts needs it");
  if (model.kv_lora_rank > 0) {
    exclude({{"kv_heads", type.kv_heads.has_value()}, {"head_dim", type.head_dim.has_value()}},
            "latent attention");
  } else if (type.index_heads == 0 && type.index_top_k != 0) {
    refuse_model("index_heads",
                 "= 0 shares an indexer, as only latent attention can; leave it out");
  }
  Model sizes = sizes_of(model, type);
  check_fields(fields_of(sizes), "model");
  check_turned_off(model, sizes);
  complete_attention(sizes);
  if (sizes.index_heads > 0) check_indexer(sizes);
}

void check_shared_indexers(const Model& model) {
  for (int layer = 0; layer < model.layers; ++layer) {
    const LayerType& type = model.layer_types[type_index(model, layer)];
    if (type.mixer != LayerMixer::attention || type.index_top_k.value_or(model.index_top_k) == 0)
      continue;
    if (type.index_heads != 0) return;
    refuse_model(
        "layer_pattern",
        fmt::format("gives layer {} no indexer, and none comes before it; give it one", layer));
  }
}

void check_layer_types(const Model& model) {
  if (model.layer_types.empty()) {
    if (model.layer_pattern.empty()) return;
    refuse_model("layer_pattern", "needs model.layer_types; give those, or set it to []");
  }
  exclude({{"block_pattern", !model.block_pattern.empty()},
           {"full_attention_every", model.full_attention_every},
           {"dense_layers", model.dense_layers},
           {"parallel_residual", model.parallel_residual}},
          "layer_types");
  const auto types = std::ssize(model.layer_types);
  for (const int index : model.layer_pattern) {
    if (index >= 0 && index < types) continue;
    refuse_model("layer_pattern", fmt::format("has a {}, but there are {} layer_types; use 0 to {}",
                                              index, types, types - 1));
  }
  for (int index = 0; index < types; ++index) {
    try {
      check_layer_type(model, model.layer_types[index]);
    } catch (const Error& error) {
      refuse_model("layer_types", fmt::format("has a bad type {}: {}", index, error.what()));
    }
  }
  check_shared_indexers(model);
}

}  // namespace

namespace {

Model completed(Model model) {
  check_fields(fields_of(model), "model");
  if (model.name.empty()) model.name = "custom";
  complete_vision(model.vision);
  if (!model.traced.empty()) {
    complete_traced(model);
    return model;
  }
  if (model.activation == Activation::automatic) {
    model.activation = model.gated_mlp ? Activation::silu : Activation::gelu;
  }
  if (model.sliding_window == 0 && model.linear_value_heads == 0) model.full_attention_every = 0;
  complete_layer_kinds(model);
  complete_attention(model);
  if (model.experts > 0) {
    complete_experts(model);
  } else {
    complete_dense(model);
  }
  if (model.shared_expert_gate && model.shared_expert_ffn_hidden == 0) {
    refuse_model("shared_expert_gate",
                 "needs model.shared_expert_ffn_hidden; give that, or turn it off");
  }
  if (model.head > 0 && model.mtp_layers > 0) {
    refuse_model("mtp_layers",
                 fmt::format("= {} needs head: lm; set it to 0 for a critic or classifier",
                             model.mtp_layers));
  }
  check_layer_types(model);

  check_fields(fields_of(model), "model");  // what was derived has the same limits
  const double parameters = count_parameters(model).total;
  if (parameters > kMaxParameters) {
    throw Error("model", fmt::format("model has {:.3g} parameters, and the limit is {:g}; check "
                                     "its sizes",
                                     parameters, kMaxParameters));
  }
  return model;
}

}  // namespace

// Every verb completes its job, and a loop's jobs mostly have one model.
Model complete_model(const Model& model) {
  thread_local std::optional<std::pair<Model, Model>> last;
  if (!last || (model != last->first && model != last->second)) last = {model, completed(model)};
  return last->second;
}

}  // namespace autotune
