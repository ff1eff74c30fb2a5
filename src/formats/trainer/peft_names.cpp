#include "src/formats/trainer/peft_names.h"

#include <fmt/format.h>

#include "model/core/names.h"
#include "model/layers/linears.h"
#include "model/layers/lora.h"

namespace autotune {

// Experts keep the separate names.
Words module_names(const Model& model, Targets set) {
  Words names;
  for (const Joined& matrix : joined_linears(model)) {
    if ((set & matrix.targets) == 0) continue;
    names.emplace_back(matrix.name);
    if (matrix.role == Role::qkv || model.experts == 0) set &= ~matrix.targets;
  }
  for (std::size_t bit = 0; bit < kTargetNames.size(); ++bit) {
    if ((set >> bit & 1U) != 0) names.emplace_back(kTargetNames.at(bit));
  }
  return names;
}

Words peft_targets(const Model& model, Targets set) {
  if (set == targets::all_linear && model.mamba_heads == 0) return {"all-linear"};
  Words names = module_names(model, set);
  if (wraps_linears(model.vision))
    return {fmt::format(R"(.*language_model\..*\.({}))", joined(names, "|"))};
  // peft refuses Mamba's out_proj.
  if (set == targets::all_linear) names.insert(names.begin(), "in_proj");
  if (model.experts == 0 || !finds_experts(model)) return names;
  // Mixtral's names. peft passes over those that a model lacks.
  if ((set & targets::gate_proj) != 0) names.insert(names.end(), {"w1", "w3"});
  if ((set & targets::down_proj) != 0) names.emplace_back("w2");
  return names;
}

Words parameter_names(const Model& model, const Lora& lora) {
  if (!lora.target_experts || model.experts == 0) return {};
  return {model.gated_mlp ? "experts.gate_up_proj" : "experts.up_proj", "experts.down_proj"};
}

Words table_names(const Model& model, Tables set) {
  Words names;
  if ((set & tables::embed_tokens) != 0)
    names.emplace_back(model.block_pattern.empty() ? "embed_tokens" : "embeddings");
  if ((set & tables::lm_head) != 0) names.emplace_back("lm_head");
  return names;
}

}  // namespace autotune
