#pragma once

// DeepSeek's sparse attention: an indexer scores every earlier key, and attention reads the best.

#include "model/layers/shard.h"

namespace autotune {

// Scoring all keys has no backward pass, but every operator is priced with one of twice its FLOPs.
inline constexpr double kForwardShare = 1.0 / 3;

// Whether a kernel reads only the chosen keys. Otherwise attention is dense, under a mask of them.
inline bool skips_keys(const Problem& problem) {
  return problem.fuses_mixers() && !problem.spec().transformers_modules;
}

// The same for blocks of keys and for pooled keys, whatever trains transformers' model.
inline bool reads_chosen_keys(const Problem& problem) {
  return skips_keys(problem) && !loads_from_transformers(problem.training);
}

// A layer without index_heads only takes an earlier layer's choice.
void add_indexer(Shard& shard);

// MiniMax-M3's, for grouped attention: it scores blocks of keys by their best.
void add_block_indexer(Shard& shard);

// From the queries and the latent vector to the output. Every head reads the latent vector itself,
// so the keys' up-projection is applied to the queries, and the values' to the result.
void add_absorbed_attention(Shard& shard);

}  // namespace autotune
