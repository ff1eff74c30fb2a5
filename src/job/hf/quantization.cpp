#include "src/job/hf/quantization.h"

#include <algorithm>

#include "autotune/error.h"
#include "model/layers/quantization.h"
#include "model/layers/tower.h"
#include "src/job/hf/quantization_methods.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

// 16 bits if no rule takes the module.
WeightFormat format_of_module(const QuantizationRules& rules, Matrix matrix,
                              std::string_view model_type, const std::string& module) {
  const std::string published = published_name(model_type, module);
  const auto is_in = [&](const ModuleList& list) {
    return list.has(module) || (published != module && list.has(published));
  };
  if (is_in(rules.skipped)) return {};
  for (const QuantizationRule& rule : rules.named) {
    if (is_in(rule.modules)) return rule.format;
  }
  const bool expert = matrix == Matrix::expert_fc1 || matrix == Matrix::expert_fc2;
  if ((matrix == Matrix::head && !rules.with_head) || (rules.only_experts && !expert)) return {};
  return expert ? rules.experts.value_or(rules.rest) : rules.rest;
}

WeightFormat format_of_modules(const QuantizationRules& rules, Matrix matrix,
                               std::string_view model_type, const std::vector<std::string>& modules,
                               const DocNode& settings) {
  const WeightFormat format = format_of_module(rules, matrix, model_type, modules.front());
  for (const std::string& module : modules) {
    if (format_of_module(rules, matrix, model_type, module) == format) continue;
    throw error_at(settings.place, "model",
                   fmt::format("{} and {} are quantized differently, and engines run them as one "
                               "matrix; quantize both alike",
                               modules.front(), module));
  }
  return format;
}

// One entry for each format that the matrix has in some layer.
std::vector<QuantizedWeights> formats_of_matrix(const QuantizationRules& rules, Matrix matrix,
                                                const DocNode& settings,
                                                std::string_view model_type, const Model& model) {
  const Towers towers(model);
  std::vector<QuantizedWeights> found;
  for (int layer = 0; layer < model.layers; ++layer) {
    if (!towers.has_matrix(matrix, layer)) continue;
    const Model& sizes = towers.blocks[towers.layer(layer).blocks.front()].sizes;
    const WeightFormat format = format_of_modules(
        rules, matrix, model_type, module_names(model_type, sizes, matrix, layer), settings);
    const auto same = std::ranges::find(found, format, &QuantizedWeights::format);
    (same == found.end() ? found.emplace_back(QuantizedWeights{format, {matrix}}) : *same)
        .layers.push_back(layer);
  }
  if (found.size() == 1) found.front().layers.clear();
  std::erase_if(found,
                [](const QuantizedWeights& each) { return !is_quantized(each.format.precision); });
  return found;
}

// Matrices are in the order of their usual size, so the first entry is of the most weights.
std::vector<QuantizedWeights> apply_rules(const QuantizationRules& rules, const DocNode& settings,
                                          std::string_view model_type, const Model& model) {
  std::vector<QuantizedWeights> all;
  for (std::size_t index = 0; index < names(Matrix{}).size(); ++index) {
    const auto matrix = static_cast<Matrix>(index);
    for (QuantizedWeights& more : formats_of_matrix(rules, matrix, settings, model_type, model)) {
      const auto same = std::ranges::find_if(all, [&more](const QuantizedWeights& each) {
        return each.format == more.format && each.layers == more.layers;
      });
      if (same == all.end()) {
        all.push_back(std::move(more));
      } else {
        same->matrices.push_back(matrix);
      }
    }
  }
  return all;
}

}  // namespace

Quantization read_quantization(const DocNode& settings, std::string_view model_type,
                               const Model& model, const std::optional<Value>& expert_dtype) {
  Quantization quantization{.method = "an unnamed method"};
  try {
    QuantizationRules rules = read_quantization_rules(settings, quantization.method);
    if (expert_dtype) read_expert_dtype(*expert_dtype, rules);
    quantization.weights = apply_rules(rules, settings, model_type, model);
    quantization.cache = rules.cache;
    quantization.act_order = rules.act_order;
  } catch (const Error& error) {
    quantization.unread = error.what();
  }
  return quantization;
}

}  // namespace autotune
