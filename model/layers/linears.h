#pragma once

#include <span>
#include <vector>

#include "model/layers/operator.h"

namespace autotune {

// One of the matrices that plain PyTorch keeps apart, and a linear operator joins.
struct Piece {
  double out = 0;      // on this rank
  Targets target = 0;  // 0: only all-linear reaches it
};

// GPT-2 and NeoX have one projection for queries, keys and values, and other names throughout.
bool has_llama_names(const Model& model);

// Gemma 4's tower, the only one with post-norms, gives those names to wrappers that peft refuses.
inline bool wraps_linears(const Vision& vision) { return vision.post_norms; }

// A matrix in which transformers' code for some models joins several of LoRA's targets.
struct Joined {
  std::string_view name;
  Role role;
  Targets targets;
};
std::span<const Joined> joined_linears(const Model& model);

// In the order in which they run.
std::vector<Piece> pieces_of(const Model& model, const Operator& linear);

}  // namespace autotune
