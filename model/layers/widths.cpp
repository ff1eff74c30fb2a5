#include "model/layers/widths.h"

namespace autotune {

Widths widths_of(const Problem& problem) {
  const Training& training = problem.training;
  const Lora& lora = training.lora;
  const auto width = [&problem](bool wide) {
    return wide ? kFp32Bytes : problem.activation_bytes();
  };
  const double all = width(training.master_weights);
  if (lora.rank == 0) return {width(false), all, all};
  // DeepSpeed casts the whole model.
  const double frozen = width(lora.fp32_base && problem.spec().sharder == SharderKind::fsdp);
  // fp16 gradients cannot be unscaled.
  if (!problem.spec().transformers_modules || training.precision != Precision::bf16)
    return {frozen, all, all};
  // peft widens the adapters, and copies the tables as they are. Over quantised weights, TRL then
  // narrows both.
  const bool narrowed = lora.base_precision != BasePrecision::bf16 && !lora.fp32_adapters;
  const bool tables = lora.fp32_tables || (lora.fp32_base && !narrowed);
  return {frozen, narrowed ? width(false) : all, tables ? all : width(false)};
}

bool runs_unsharded(const Training& training, const Layout& layout) {
  return spec_of(training.framework).transformers_modules && layout.zero_stage == 0;
}

}  // namespace autotune
