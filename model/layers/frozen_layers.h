#pragma once

// The layers under LoRA's adapters: in 16 bits, in fp32 under autocast, or in bitsandbytes'
// formats.

#include "model/layers/linears.h"
#include "model/layers/shard.h"
#include "model/layers/widths.h"

namespace autotune {

// Appends an operator that is routed and recomputed as `base` is.
Operator& add_like(Operators& block, const Operator& base, std::string_view label,
                   const decltype(Operator::work)& work);

class FrozenLayers {
 public:
  FrozenLayers(const Shard& shard, const Operators& described);

  // Of the weights that the passes see. Autocast copies those that are wider than an activation.
  const Widths widths;
  const double stream;  // bytes of an element of the residual stream

  // Bytes of an element, as a linear layer gets it and as an operator makes it.
  [[nodiscard]] double input_width(const Operator& op) const;
  [[nodiscard]] double width(const Operator& op) const;

  // Gives an operator of the block the widths that its tensors have.
  void widen(Operator& op) const;

  // Each appends what makes a linear layer's weights ready for its GEMM.
  void quantize(Operator& op, const std::vector<Piece>& parts, Operators& block) const;
  void cast(Operator& op, bool trained, Operators& block) const;

 private:
  [[nodiscard]] bool has_fp32_stream() const { return stream > element_; }

  const Shard& shard_;
  const Lora& lora_;
  double element_;
  bool all_fp32_;  // every tensor of the block
};

}  // namespace autotune
