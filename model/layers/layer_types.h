#pragma once

// Models whose layers differ, and the keys that few tools know.

#include <string_view>

#include "autotune/model.h"

namespace autotune {

// The model as a layer of that type has it. The result has no types of its own.
Model sizes_of(const Model& model, const LayerType& type);

// Of a layer, in model.layer_types.
int type_index(const Model& model, int layer);

// Never `automatic`.
LayerMlp mlp_of(const Model& model, const LayerType& type);

inline int value_dim(const Model& model) {
  return model.v_head_dim > 0 ? model.v_head_dim : model.head_dim;
}

// Of the rows that routed experts read and write.
inline int routed_width(const Model& model) {
  return model.expert_latent > 0 ? model.expert_latent : model.hidden;
}

// The first key that the model sets, of those that change its layers and that no export writes.
// Empty if there is none.
std::string_view unexported_key(const Model& model);

}  // namespace autotune
