#pragma once

#include <span>

#include "src/job/hf/config_map.h"

namespace autotune {

struct HfFamily {
  std::string_view model_type;
  void (*read)(const Config&, Model&);
  // What the family's config class in transformers 5 assumes for an absent key. The main sizes are
  // left out, so that a broken file is refused; only Gemma 3 is published without them.
  std::string_view defaults;
};

const HfFamily& family_of(const Value& model_type);

// Each is a file in families/.
std::span<const HfFamily> deepseek_families();
std::span<const HfFamily> gemma_families();
std::span<const HfFamily> gpt_families();
std::span<const HfFamily> llama_families();
std::span<const HfFamily> mixture_families();
std::span<const HfFamily> nemotron_families();
std::span<const HfFamily> qwen_families();

}  // namespace autotune
