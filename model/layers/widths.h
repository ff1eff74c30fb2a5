#pragma once

// The bytes of each kind of weight at rest, where PyTorch's own optimizer updates it: in FSDP's
// shards, or in the Trainer without a sharder.

#include "model/layers/problem.h"

namespace autotune {

struct Widths {
  double frozen = 0;   // unless they are quantised
  double trained = 0;  // under LoRA, the adapters
  double tables = 0;   // the embedding and the head if they are trained, without a sharder
};

Widths widths_of(const Problem& problem);

// Whether the job asks for the model's own weights in fp32.
inline bool loads_in_fp32(const Training& training) {
  return training.lora.rank > 0 ? training.lora.fp32_base : training.master_weights;
}

// Whether the passes read those very weights, as no sharder makes 16-bit copies.
bool runs_unsharded(const Training& training, const Layout& layout);

}  // namespace autotune
