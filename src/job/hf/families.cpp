#include "src/job/hf/families.h"

#include <algorithm>

#include "src/text/text.h"

namespace autotune {

const HfFamily& family_of(const Value& model_type) {
  std::vector<std::string> known;
  for (const std::span<const HfFamily> group :
       {deepseek_families(), gemma_families(), gpt_families(), llama_families(), mixture_families(),
        nemotron_families(), qwen_families()}) {
    for (const HfFamily& family : group) {
      if (model_type.is(family.model_type)) return family;
      known.emplace_back(family.model_type);
    }
  }
  std::ranges::sort(known);
  model_type.refuse(
      fmt::format("is an architecture that autotune cannot model; it reads {}", one_of(known)));
}

}  // namespace autotune
