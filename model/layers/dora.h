#pragma once

// What peft's DoRA adds to an adapter: a trained length for each row of the adapted weights.

#include "model/layers/frozen_layers.h"

namespace autotune {

class Dora {
 public:
  // `held` is what Python holds of the layer's input meanwhile, and nothing keeps.
  Dora(const Shard& shard, const FrozenLayers& frozen, const Operator& base, const GemmShape& shape,
       double held);

  // Before the adapter: the whole adapted matrix is built, for the norms of its rows.
  void add_norms(Operators& block) const;
  // After it, in place of LoRA's sum: both results are scaled to the trained lengths.
  void add_scaling(Operators& block) const;

 private:
  [[nodiscard]] double own_weights() const;
  [[nodiscard]] double lasting() const;

  const Operator& base_;
  GemmShape shape_;
  double held_;
  bool quantized_;
  bool repeats_;  // the frozen GEMM, on the input that dropout has left
  // Bytes of an element.
  double element_;
  double adapter_;
  double stored_;  // of the frozen weights, once they are expanded
  double input_;   // to which DoRA casts both matrices
  double result_;  // of the frozen layer
  double length_;
};

}  // namespace autotune
