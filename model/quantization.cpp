#include "model/quantization.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/blocks.h"
#include "model/names.h"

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

bool has_matrix(const Model& model, Matrix matrix, int layer) {
  const LayerKind kind = layer_kind(model, layer);
  const bool attends = kind.has_mixer && kind.mixer != BlockKind::recurrent;
  switch (matrix) {
    case Matrix::expert_fc1:
    case Matrix::expert_fc2:
      return kind.has_mlp && kind.moe;
    case Matrix::fc1:
    case Matrix::fc2:
      return kind.has_mlp && !kind.moe;
    case Matrix::shared_fc1:
    case Matrix::shared_fc2:
      return kind.has_mlp && kind.moe && model.shared_expert_ffn_hidden > 0;
    case Matrix::qkv:
      return attends && model.kv_lora_rank == 0;
    case Matrix::q_down:
      return attends && model.q_lora_rank > 0;
    case Matrix::kv_down:
    case Matrix::q_up:
    case Matrix::kv_up:
      return attends && model.kv_lora_rank > 0;
    case Matrix::indexer:
      return attends && model.index_top_k > 0;
    case Matrix::attention_output:
      return attends;
    case Matrix::mixer_in:
    case Matrix::mixer_out:
      return kind.has_mixer && !attends;
    case Matrix::head:
      return layer == model.layers - 1 && !model.tied_embeddings;
  }
  return false;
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
