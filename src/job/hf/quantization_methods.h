#pragma once

// What each quant_method's settings say, before it is known which modules the model has.

#include <optional>
#include <string>
#include <vector>

#include "src/job/hf/modules.h"

namespace autotune {

struct QuantizationRule {
  WeightFormat format;
  ModuleList modules;
};

// A module is skipped, or else takes the first rule that names it, or else is of the rest.
struct QuantizationRules {
  ModuleList skipped;
  std::vector<QuantizationRule> named;
  WeightFormat rest;
  std::optional<WeightFormat> experts;  // in place of the rest
  bool with_head = false;               // in the rest
  bool only_experts = false;
  bool act_order = false;
  KvPrecision cache = KvPrecision::automatic;
};

// Sets `method` first, so that it is known even if the settings are refused.
QuantizationRules read_quantization_rules(const DocNode& settings, std::string& method);

// DeepSeek-V4 has fp4 experts beside its fp8 weights.
void read_expert_dtype(const Value& dtype, QuantizationRules& rules);

}  // namespace autotune
