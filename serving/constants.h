#pragma once

// What only serving shows. The values here are where a fit starts; those in use come from
// data/fitted/serving.yaml.

#include "model/core/calibration.h"

namespace autotune {

struct ServingConstants {
  // Memory that PyTorch's allocator never sees, and that an engine counts against its share.
  double workspace_bytes = 0.25 * kGiB;
  double communicator_bytes = 1.8 * kGiB;  // NCCL's and the engine's own all-reduce, under tp or ep
  double logit_copies = 4;                 // fp32 tensors of logits that sampling holds at once

  Seconds kernel_s = 3e-6;        // the least that a kernel takes inside a CUDA graph
  Seconds all_reduce_s = 8e-6;    // of the engines' own kernel for small messages on NVLink
  Seconds step_host_s = 5e-4;     // scheduling, sampling and streaming that the GPU waits for
  Seconds request_host_s = 5e-6;  // the same, for each request of the step
  Seconds layer_host_s = 3e-4;    // to launch a layer of a prefill, which no graph holds
  double thin_rate = 0.65;        // the most of the peak that a GEMM of one tile of rows reaches
  double weight_bandwidth = 1;    // against the GEMM curve's
  double expert_rate = 0.8;       // of fused expert kernels' arithmetic, against a dense GEMM
  double expert_ramp = 128;       // an expert's narrower side, where it is read at half the rate
  double cache_bandwidth = 0.8;   // share of the memory's peak at which decoding reads the cache
  double latent_rate = 0.5;       // of decoding on MLA's cache, against the attention curve
  Seconds rocm_latent_s = 1e-4;   // that a layer of it takes more on AMD's GPUs
  double error = 0.2;             // in the logarithm of a time, at the 80th percentile
};

std::vector<Constant> constants_of(ServingConstants& constants);

}  // namespace autotune
