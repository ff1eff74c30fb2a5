#include "src/input/complete_model.h"

#include <fmt/format.h>

#include <initializer_list>
#include <utility>

#include "autotune/error.h"
#include "model/parameters.h"
#include "src/input/fields.h"

namespace autotune {
namespace {

using NamedSizes = std::initializer_list<std::pair<std::string_view, int>>;

[[noreturn]] void refuse(std::string_view name, std::string_view complaint) {
  const std::string key = fmt::format("model.{}", name);
  throw Error(key, fmt::format("{} {}", key, complaint));
}

void require(NamedSizes sizes, std::string_view reason) {
  for (const auto& [name, size] : sizes) {
    if (size == 0) refuse(name, fmt::format("is missing; {}", reason));
  }
}

void forbid(NamedSizes sizes, std::string_view missing) {
  for (const auto& [name, size] : sizes) {
    if (size == 0) continue;
    refuse(name, fmt::format("= {} needs model.{}; give that, or set this to 0", size, missing));
  }
}

void complete_latent_attention(Model& model) {
  require({{"qk_nope_head_dim", model.qk_nope_head_dim},
           {"qk_rope_head_dim", model.qk_rope_head_dim},
           {"v_head_dim", model.v_head_dim}},
          "latent attention (kv_lora_rank) needs it");
  model.kv_heads = model.heads;
  model.head_dim = model.qk_nope_head_dim + model.qk_rope_head_dim;
}

void complete_grouped_attention(Model& model) {
  forbid({{"q_lora_rank", model.q_lora_rank},
          {"qk_nope_head_dim", model.qk_nope_head_dim},
          {"qk_rope_head_dim", model.qk_rope_head_dim},
          {"v_head_dim", model.v_head_dim}},
         "kv_lora_rank");
  if (model.kv_heads == 0) model.kv_heads = model.heads;
  if (model.heads % model.kv_heads != 0) {
    refuse("kv_heads", fmt::format("= {} does not divide the model's {} heads; use a divisor",
                                   model.kv_heads, model.heads));
  }
  if (model.head_dim != 0) return;
  if (model.hidden % model.heads != 0) {
    refuse("heads", fmt::format("= {} does not divide hidden = {}; change it, or give head_dim",
                                model.heads, model.hidden));
  }
  model.head_dim = model.hidden / model.heads;
}

void check_router_groups(const Model& model) {
  if (model.router_groups == 0) {
    forbid({{"router_group_top_k", model.router_group_top_k}}, "router_groups");
    return;
  }
  require({{"router_group_top_k", model.router_group_top_k}}, "router_groups needs it");
  if (model.experts % model.router_groups != 0) {
    refuse("router_groups", fmt::format("= {} does not divide the {} experts; use a divisor",
                                        model.router_groups, model.experts));
  }
  const int group = model.experts / model.router_groups;
  const int least = (model.top_k + group - 1) / group;
  if (model.router_group_top_k < least || model.router_group_top_k > model.router_groups) {
    refuse("router_group_top_k",
           fmt::format("= {} does not suit top_k = {} in {} groups of {} experts; use {} to {}",
                       model.router_group_top_k, model.top_k, model.router_groups, group, least,
                       model.router_groups));
  }
}

void complete_experts(Model& model) {
  require({{"top_k", model.top_k}}, "say how many experts each token visits");
  if (model.top_k > model.experts) {
    refuse("top_k",
           fmt::format("= {} is more than the {} experts; lower it", model.top_k, model.experts));
  }
  if (model.dense_layers > model.layers) {
    refuse("dense_layers", fmt::format("= {} is more than the {} layers; lower it",
                                       model.dense_layers, model.layers));
  }
  if (model.dense_layers > 0) require({{"ffn_hidden", model.ffn_hidden}}, "dense_layers needs it");
  if (model.expert_ffn_hidden == 0) model.expert_ffn_hidden = model.ffn_hidden;
  require({{"expert_ffn_hidden", model.expert_ffn_hidden}}, "give the width of one expert");
  if (model.ffn_hidden == 0) model.ffn_hidden = model.expert_ffn_hidden;
  check_router_groups(model);
}

void check_dense(const Model& model) {
  forbid({{"top_k", model.top_k},
          {"expert_ffn_hidden", model.expert_ffn_hidden},
          {"shared_expert_ffn_hidden", model.shared_expert_ffn_hidden},
          {"dense_layers", model.dense_layers},
          {"router_groups", model.router_groups}},
         "experts");
  require({{"ffn_hidden", model.ffn_hidden}}, "it has no default");
}

}  // namespace

Model complete_model(Model model) {
  check_fields(fields_of(model), "model");
  if (model.name.empty()) model.name = "custom";
  if (model.activation == Activation::automatic) {
    model.activation = model.gated_mlp ? Activation::silu : Activation::gelu;
  }
  if (model.sliding_window == 0) model.full_attention_every = 0;

  if (model.kv_lora_rank > 0) {
    complete_latent_attention(model);
  } else {
    complete_grouped_attention(model);
  }
  if (model.experts > 0) {
    complete_experts(model);
  } else {
    check_dense(model);
  }
  if (model.shared_expert_gate && model.shared_expert_ffn_hidden == 0) {
    refuse("shared_expert_gate", "needs model.shared_expert_ffn_hidden; give that, or turn it off");
  }
  if (model.head > 0 && model.mtp_layers > 0) {
    refuse("mtp_layers", fmt::format("= {} needs head: lm; set it to 0 for a critic or classifier",
                                     model.mtp_layers));
  }

  check_fields(fields_of(model), "model");  // what was derived has the same limits
  const double parameters = count_parameters(model).total;
  if (parameters > kMaxParameters) {
    throw Error("model", fmt::format("model has {:.3g} parameters, and the limit is {:g}; check "
                                     "its sizes",
                                     parameters, kMaxParameters));
  }
  return model;
}

}  // namespace autotune
