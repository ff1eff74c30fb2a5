#include "model/layers/dora.h"

#include <algorithm>

namespace autotune {

// peft widens a layer's input to the adapter's width, unless the layer is quantised. TRL narrows no
// length, so only a sharder does.
Dora::Dora(const Shard& shard, const FrozenLayers& frozen, const Operator& base,
           const GemmShape& shape, double held)
    : base_(base),
      shape_(shape),
      held_(held),
      quantized_(base.quantized.weights > 0),
      repeats_(shard.problem.training.lora.dropout > 0),
      element_(shard.element),
      adapter_(frozen.widths.trained),
      stored_(frozen.widths.frozen),
      input_(quantized_ ? frozen.input_width(base) : adapter_),
      result_(quantized_ ? input_ : element_),
      length_(quantized_ && runs_unsharded(shard.problem.training, shard.layout) ? kFp32Bytes
                                                                                 : adapter_) {}

// A copy of the frozen weights, unless they already have the input's width.
double Dora::own_weights() const {
  return quantized_ || stored_ != input_ ? shape_.n * shape_.k * input_ : 0;
}

// Until the layer returns: both matrices, the identity that their graph holds, and dropout's result
// if the adapter keeps a narrower copy of it.
double Dora::lasting() const {
  const double dropped = repeats_ && input_ > element_ ? shape_.m * shape_.k * input_ : 0;
  return held_ + dropped + shape_.k * (shape_.k * element_ + shape_.n * input_) + own_weights();
}

// peft multiplies the factors by passing an identity matrix through them.
void Dora::add_norms(Operators& block) const {
  const double weights = shape_.n * shape_.k;
  const double identity = shape_.k * shape_.k;
  const double wide = adapter_ > element_ ? adapter_ : 0;
  const double product = 2 * identity * (wide + element_) +
                         weights * (input_ > element_ ? 2 * element_ + input_ : element_);
  const double copy = own_weights() > 0 ? weights * stored_ + own_weights() : 0;
  const double norms = 6 * weights * input_;  // a scaling, a sum and the norm itself
  Operator& op = add_like(block, base_, "dora_norms", Elementwise{product + copy + norms, 0, 10});
  const double building = held_ + identity * (wide + element_) + weights * element_;
  op.forward_transient =
      shape_.m * shape_.n * result_ + std::max(building, lasting() + 2 * weights * input_);
}

// (s - 1) * frozen + s * adapted * scaling, where the gradient of s reads both results. The
// temporaries are those of a whole pass, though a checkpoint that is not reentrant stops short of
// its last layer's.
void Dora::add_scaling(Operators& block) const {
  const double outputs = shape_.m * shape_.n;
  if (repeats_) {
    Operator& again = add_like(block, base_, "dora_frozen",
                               Matmul{.forward = shape_, .differentiates_weights = false});
    if (quantized_ || input_ > element_) again.kept = shape_.n * shape_.k * element_;
  }
  const double frozen = repeats_ ? element_ : result_;
  const double wide = outputs * length_;
  const double narrow = outputs * (frozen + element_);
  Operator& op = add_like(block, base_, "dora_scaling",
                          Elementwise{2 * narrow + 10 * wide, 3 * narrow + 12 * wide, 8});
  op.adapter_parameters = shape_.n;
  op.kept = narrow;
  op.forward_transient = lasting() + 3 * wide + (repeats_ ? outputs * result_ : 0);
  op.backward_transient = 4 * wide;
}

}  // namespace autotune
