#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/pipeline/schedule.h"

namespace autotune {

// Which layers each chunk runs. Chunks are in the model's order. The first has the embedding and
// the last the loss.
struct Split {
  std::vector<int> layers;
  int mtp_chunk = 0;  // the chunk with the multi-token-prediction layers, if the model has any

  [[nodiscard]] int chunks() const { return static_cast<int>(layers.size()); }
  [[nodiscard]] int stage_layers(const Pipeline& pipeline, int stage) const;
  bool operator==(const Split&) const = default;
};

// Megatron's notation: E embedding, t layer, m MTP layer, L loss, | between chunks, (...)*n or x*n
// to repeat. Throws unless it describes the model.
Split parse_split(std::string_view text, const Model& model);
std::string format_split(const Split& split, const Model& model);

}  // namespace autotune
