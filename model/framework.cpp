#include "model/framework.h"

namespace autotune {

FrameworkTraits traits_of(Framework framework) {
  switch (framework) {
    case Framework::megatron:
      return {.megatron_rules = true,
              .replicates_kv_heads = true,
              .pads_vocabulary = true,
              .accumulates_in_gemm = true,
              .keeps_dummy_gradients = true,
              .always_fuses_norms = true,
              .overlaps_sends = true,
              .sequence_parallel = true};
    case Framework::megatron_deepspeed:
      return {.pads_vocabulary = true, .scatters_sends = true};
    case Framework::deepspeed:
    case Framework::transformers:
    case Framework::fsdp:
      return {.grad_precision = GradPrecision::bf16, .loss = Loss::gathered};
    case Framework::torchtitan:
      return {.sequence_parallel = true};
    case Framework::nanotron:
      return {.always_fuses_norms = true, .sequence_parallel = true};
    case Framework::other:
      return {.replicates_kv_heads = true};
  }
  return {};
}

}  // namespace autotune
