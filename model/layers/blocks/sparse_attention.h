#pragma once

// DeepSeek's sparse attention: an indexer scores every earlier key, and attention reads the best.

#include "model/layers/shard.h"

namespace autotune {

// Whether a kernel reads only the chosen keys. Otherwise attention is dense, under a mask of them.
inline bool skips_keys(const Problem& problem) {
  return problem.fuses_mixers() && !problem.spec().transformers_modules;
}

void add_indexer(Shard& shard);

// From the queries and the latent vector to the output. Every head reads the latent vector itself,
// so the keys' up-projection is applied to the queries, and the values' to the result.
void add_absorbed_attention(Shard& shard);

}  // namespace autotune
