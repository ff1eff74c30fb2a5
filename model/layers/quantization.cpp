#include "model/layers/quantization.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/core/names.h"
#include "model/core/quantities.h"

namespace autotune {

WeightPrecision stored_precision(const Model& model) {
  const std::vector<QuantizedWeights>& weights = model.quantization.weights;
  return weights.empty() ? WeightPrecision::automatic : weights.front().format.precision;
}

bool serves_checkpoint(const Model& model, const Serving& serving) {
  const WeightPrecision stored = stored_precision(model);
  if (is_quantized(stored)) return serving.weight_precision == stored;
  return model.quantization.unread.empty() && !is_quantized(serving.weight_precision);
}

WeightFormat usual_format(WeightPrecision precision) {
  switch (precision) {
    case WeightPrecision::fp8:
      return {.precision = precision, .activations = precision};
    case WeightPrecision::int4:
      return {.precision = precision, .group = 128, .scale_bits = 16};
    case WeightPrecision::mxfp4:
      return {.precision = precision, .group = 32, .scale_bits = 8};
    case WeightPrecision::nvfp4:
      return {.precision = precision, .activations = precision, .group = 16, .scale_bits = 8};
    default:
      return {.precision = precision};
  }
}

bool covers(const QuantizedWeights& weights, Matrix matrix) {
  return weights.matrices.empty() ? matrix != Matrix::head
                                  : std::ranges::count(weights.matrices, matrix) > 0;
}

std::string starting_precision_note(const Model& model, const Training& training) {
  const Quantization& quantization = model.quantization;
  if (quantization.weights.empty() && quantization.unread.empty()) return {};
  const std::string stored = quantization.weights.empty()
                                 ? fmt::format("quantized with {}", quantization.method)
                                 : fmt::format("in {}", name_of(stored_precision(model)));
  if (training.lora.rank > 0 && training.lora.base_precision != BasePrecision::bf16) {
    return fmt::format("The checkpoint is {}. Training starts from frozen weights in {}.", stored,
                       name_of(training.lora.base_precision));
  }
  return fmt::format("The checkpoint is {}. Training starts from its weights converted to {}.",
                     stored, name_of(activation_precision(training.precision)));
}

}  // namespace autotune
