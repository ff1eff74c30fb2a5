#pragma once

// The keys of NeMo-RL's configs for GRPO, PPO and DPO, at commit 7ea279ab.

#include "src/formats/rl/table.h"

namespace autotune {

struct NemoKind {
  std::string algorithm;  // the name of its section
  bool megatron = false;
  bool sglang = false;
  bool pads = false;  // its micro-batches have a budget of tokens, but are not packed
};

RlTable nemo_table(const NemoKind& kind);

// What NeMo-RL would refuse as it starts.
void check_for_nemo(const Job& job, const Layout& layout);

}  // namespace autotune
