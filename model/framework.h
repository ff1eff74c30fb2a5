#pragma once

#include "autotune/job.h"

namespace autotune {

// What a training framework really does differently. No entry is a correction factor.
struct FrameworkTraits {
  // Rules
  bool megatron_rules = false;       // the refusals that are Megatron-Core's alone
  bool replicates_kv_heads = false;  // tp may exceed kv_heads
  bool pads_vocabulary = false;      // to a multiple of 128 * tp

  // Memory and time
  bool accumulates_in_gemm = false;    // weight gradients are added to the buffer by the GEMM
  bool keeps_dummy_gradients = false;  // one 16-bit stand-in gradient for each weight shape
  bool always_fuses_norms = false;     // whatever fused_kernels says
  bool overlaps_sends = false;         // an interleaved pipeline computes while it sends
  bool scatters_sends = false;  // without sequence parallelism, each tp rank sends only its share

  // Defaults
  bool sequence_parallel = false;
  GradPrecision grad_precision = GradPrecision::fp32;  // of a bf16 or fp8 job
  Loss loss = Loss::parallel;
};

FrameworkTraits traits_of(Framework framework);

}  // namespace autotune
