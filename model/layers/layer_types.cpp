#include "model/layers/layer_types.h"

#include <initializer_list>
#include <utility>

namespace autotune {

Model sizes_of(const Model& model, const LayerType& type) {
  Model sizes = model;
  sizes.layer_types.clear();
  sizes.layer_pattern.clear();
  sizes.heads = type.heads.value_or(model.heads);
  sizes.kv_heads = model.kv_lora_rank > 0 ? sizes.heads : type.kv_heads.value_or(model.kv_heads);
  sizes.head_dim = type.head_dim.value_or(model.head_dim);
  sizes.ffn_hidden = type.ffn_hidden.value_or(model.ffn_hidden);
  sizes.compress_ratio = type.compress_ratio.value_or(model.compress_ratio);
  sizes.keys_as_values = type.keys_as_values.value_or(model.keys_as_values);
  sizes.sliding_window = type.sliding_window.value_or(model.sliding_window);
  sizes.index_top_k = type.index_top_k.value_or(model.index_top_k);
  sizes.index_heads = type.index_heads.value_or(model.index_heads);
  sizes.attention_sinks = type.attention_sinks.value_or(model.attention_sinks);
  sizes.qk_norm = type.qk_norm.value_or(model.qk_norm);
  if (sizes.index_top_k == 0) sizes.index_heads = sizes.index_head_dim = sizes.index_block = 0;
  return sizes;
}

int type_index(const Model& model, int layer) {
  const std::vector<int>& pattern = model.layer_pattern;
  if (pattern.empty()) return layer % static_cast<int>(model.layer_types.size());
  return pattern[layer % pattern.size()];
}

LayerMlp mlp_of(const Model& model, const LayerType& type) {
  if (type.mlp != LayerMlp::automatic) return type.mlp;
  return model.experts > 0 ? LayerMlp::experts : LayerMlp::dense;
}

std::string_view unexported_key(const Model& model) {
  const std::initializer_list<std::pair<std::string_view, bool>> keys{
      {"traced", !model.traced.empty()},
      {"layer_types", !model.layer_types.empty()},
      {"output_lora_rank", model.output_lora_rank > 0},
      {"index_block", model.index_block > 0},
      {"window_chunked", model.window_chunked},
      {"norm", model.norm == Norm::weightless},
      {"pre_norms", !model.pre_norms},
      {"qk_norm_kind", model.qk_norm_kind != QkNormKind::head},
      {"value_norm", model.value_norm},
      {"keys_as_values", model.keys_as_values},
      {"qkv_clip", model.qkv_clip},
      {"v_head_dim", model.kv_lora_rank == 0 && model.v_head_dim > 0},
      {"attention_head_gate", model.attention_head_gate},
      {"soft_cap", model.soft_cap > SoftCap::none},
      {"expert_latent", model.expert_latent > 0},
      {"expert_norms", model.expert_norms},
      {"router_scales_inputs", model.router_scales_inputs}};
  for (const auto& [key, set] : keys) {
    if (set) return key;
  }
  return {};
}

}  // namespace autotune
