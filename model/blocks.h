#pragma once

// The architecture: each block of a model as the operators that one rank runs.

#include <cstddef>

#include "model/operator.h"
#include "model/problem.h"

namespace autotune {

// A layer is an attention block and then an MLP or MoE block.
enum class BlockKind { embedding, attention, windowed_attention, mlp, moe, mtp_merge, head };
inline constexpr std::size_t kBlockKinds = 7;

struct LayerKind {
  bool windowed = false;
  bool moe = false;

  [[nodiscard]] BlockKind attention() const {
    return windowed ? BlockKind::windowed_attention : BlockKind::attention;
  }
  [[nodiscard]] BlockKind mlp() const { return moe ? BlockKind::moe : BlockKind::mlp; }
};

inline LayerKind layer_kind(const Model& model, int layer) {
  const int every = model.full_attention_every;
  return {.windowed = model.sliding_window > 0 && (every == 0 || (layer + 1) % every != 0),
          .moe = model.experts > 0 && layer >= model.dense_layers};
}

// An MTP layer is like the model's last.
inline LayerKind mtp_kind(const Model& model) { return layer_kind(model, model.layers - 1); }

bool has_block(const Model& model, BlockKind kind);

// Overwrites `block`, whose storage it reuses.
void describe(const Problem& problem, const Layout& layout, BlockKind kind, Block& block);

}  // namespace autotune
