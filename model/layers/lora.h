#pragma once

// LoRA as peft and the trainers' own code apply it, over bitsandbytes' quantised weights.

#include "model/layers/shard.h"

namespace autotune {

inline constexpr Targets kGateUp = targets::gate_proj | targets::up_proj;

// Freezes a described block, and adds its adapters.
void apply_lora(const Shard& shard, Operators& block);

// Whether peft takes the names of an MLP's layers, and all-linear, for the routed experts too.
bool finds_experts(const Model& model);
// Whether peft adapts routed experts, which it does by merging into their weights.
bool merges_adapters(const Model& model, const Lora& lora);

// With the rest of each joined matrix of which `set` names a part.
Targets whole_targets(const Model& model, Targets set);

// Throws if peft would refuse the job, or if its adapters cannot be counted.
void check_lora(const Model& model, const Training& training);

}  // namespace autotune
