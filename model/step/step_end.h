#pragma once

// What follows the last backward pass: reducing gradients, the optimizer, gathering weights.

#include "model/step/stage_memory.h"

namespace autotune {

struct EndTransfers {
  StateTransfers shards;
  StateTransfers replicas;
  Transfer shared;
};

EndTransfers end_transfers(const Problem& problem, const Layout& layout,
                           const Placements& placements, const StageState& state);

// Before any of it is hidden.
struct StepEnd {
  Seconds reduce_s = 0;
  Seconds gather_s = 0;
  Seconds shared_s = 0;  // summing the gradients of an embedding's copies
  Seconds optimizer_s = 0;
  Seconds offload_s = 0;
  // The shares that can run beside computation: at best, all but one bucket.
  double reduce_hideable = 0;
  double gather_hideable = 0;
};

StepEnd step_end(const Problem& problem, const Layout& layout, const Placements& placements,
                 const StageState& state);

// The same if no call had a latency, and all that the sharder hides could be. However the layers
// are split over stages, their sum is no less.
StepEnd least_step_end(const Problem& problem, const Layout& layout, const Placements& placements,
                       const StageState& state);

// What the step pays for a transfer, of which a share can run beside `window_s` of computation.
Seconds exposed(Seconds transfer_s, double hideable, Seconds window_s, const RunConstants& run);

}  // namespace autotune
