#pragma once

#include "model/unit_cost.h"

namespace autotune {

// What a rank holds whatever the schedule does, in bytes.
struct StageState {
  Parameters parameters;
  double shared_parameters = 0;  // an embedding of which another stage has a copy
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double buffers = 0;
  double optimizer_transient = 0;
  double outside = 0;  // of PyTorch's allocator: the CUDA context and communication buffers

  [[nodiscard]] double allocated() const { return weights + gradients + optimizer + buffers; }
};

// The parameters whose optimizer state the rank holds.
double optimized_parameters(const Problem& problem, const Layout& layout, const Parameters& held);

StageState stage_state(const Problem& problem, const Layout& layout, const ShardCost& shard,
                       const PerUnit<int>& units);

struct StageMemory {
  Usage usage;  // at the peak, above the state
  double allocated = 0;
  double reserved = 0;
  double required = 0;  // without memory_margin
  double error = 0;     // one standard deviation of `required`
};

StageMemory stage_memory(const Problem& problem, const StageState& state, const Usage& in_flight);

double oom_risk(const StageMemory& memory, double capacity);

// Of the residual stream on one rank: a recomputed layer's input, and what stages send.
double hidden_state_bytes(const Problem& problem, const Layout& layout);

}  // namespace autotune
