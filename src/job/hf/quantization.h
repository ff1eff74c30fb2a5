#pragma once

#include <optional>
#include <string_view>

#include "autotune/model.h"
#include "src/text/value.h"

namespace autotune {

// From a config's quantization_config, or from a whole hf_quant_config.json. Training needs none of
// it, so a refusal is not thrown: it is the result's `unread`.
Quantization read_quantization(const DocNode& settings, std::string_view model_type,
                               const Model& model, const std::optional<Value>& expert_dtype);

}  // namespace autotune
