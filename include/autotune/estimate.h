#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "autotune/cluster.h"
#include "autotune/layout.h"
#include "autotune/rl.h"
#include "autotune/serving.h"

namespace autotune {

// What one rank holds at its peak. The parts sum to peak_allocated_bytes.
struct MemoryByKind {
  Bytes weights = 0;
  Bytes gradients = 0;
  Bytes optimizer = 0;
  Bytes activations = 0;
  Bytes logits = 0;
  Bytes transient = 0;
  Bytes buffers = 0;   // workspaces, communication buffers and the padded vocabulary
  Bytes kv_cache = 0;  // in serving
};

// Seconds of a step, as the busiest stage spends them. The parts sum to step_s.
struct TimeByCause {
  double gemm = 0;
  double attention = 0;
  double elementwise = 0;
  double recompute = 0;
  double host = 0;  // the GPU waits for kernel launches
  double tp_communication = 0;
  double cp_communication = 0;
  double ep_communication = 0;
  double pp_communication = 0;
  double bubble = 0;
  double dp_communication = 0;
  double optimizer = 0;
  double offload = 0;  // the GPU waits for the host's memory
};

struct Stage {
  int layers = 0;
  std::vector<int> chunk_layers;
  std::int64_t parameters = 0;  // on one rank
  Bytes peak_allocated_bytes = 0;
  Bytes peak_reserved_bytes = 0;
  Bytes required_bytes = 0;
  MemoryByKind memory;
};

struct Estimate {
  std::int64_t parameters = 0;  // as transformers counts them: no padding, no MTP layers
  std::int64_t active_parameters = 0;
  std::int64_t trainable_parameters = 0;
  Layout layout;
  int micro_batches = 0;

  bool fits = false;    // required_bytes <= capacity_bytes
  bool tight = false;   // it fits, but with an oom_risk above 2%
  double oom_risk = 0;  // the chance of running out of memory, from the model's own error

  // Both are 0 unless ep is above 1 and the router drops no token.
  double expert_imbalance = 0;    // that the plan is priced at
  double survives_imbalance = 0;  // the largest at which it fits; 0 if it fits at none

  double step_s = 0;
  std::array<double, 2> step_s_range{};
  double tokens_per_s = 0;
  double mfu = 0;  // against the device's peak in the job's precision
  TimeByCause time;
  double days = 0;  // for training.tokens; 0 without them
  double cost = 0;  // of those days at cluster.price_per_gpu_hour

  Bytes peak_allocated_bytes = 0;  // torch.cuda.max_memory_allocated, on the worst rank
  Bytes peak_reserved_bytes = 0;   // torch.cuda.max_memory_reserved
  Bytes required_bytes = 0;        // with the CUDA context, NCCL's buffers and memory_margin
  Bytes capacity_bytes = 0;
  Bytes host_required_bytes = 0;  // on the fullest node, if the plan offloads
  std::vector<Stage> stages;

  // Sentences for the reader: how layers were split, what overflows, where evidence is thin.
  std::vector<std::string> notes;

  // Of a serving job. Then `fits` says that its longest request does, a step is the time of one
  // output token, and tokens_per_s counts those.
  std::optional<ServingFigures> serving;
  // Of an RL job. Then a step has all of its phases, and memory is that of the fullest. `time`,
  // `stages` and `micro_batches` are those of one update of the policy.
  std::optional<RlFigures> rl;
};

}  // namespace autotune
