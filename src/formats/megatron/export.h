#pragma once

// Megatron's flags. They follow the arguments of megatron-core 0.19.2.

#include <string>
#include <string_view>

#include "model/pipeline/split.h"
#include "src/formats/export/flags.h"

namespace autotune {

// All but the text. The layout is not checked against the rules.
Launch megatron_launch(const Job& job, const Layout& layout);

// The architecture. What has no flag is refused.
void add_model_flags(Flags& flags, const Job& job, const Layout& layout);

// The environment, and every flag but the architecture's.
void add_run_flags(Flags& flags, const Job& job, const Layout& layout);

// The kind of optimizer, and offload.
void add_state_flags(Flags& flags, const Job& job, const Layout& layout);

// The simplest flags that put the same layers in each chunk.
void add_split_flags(Flags& flags, const Model& model, const Split& split, int pp);

inline Error inexpressible(const std::string& key, std::string_view reason) {
  return {key, fmt::format("Megatron's flags cannot express {}: {}", key, reason)};
}

}  // namespace autotune
