#pragma once

// Moving the policy's weights from the trainer's layout to the engine's.

#include "rl/trainer.h"

namespace autotune {

struct WeightSync {
  Seconds gather_s = 0;  // every trainer rank puts each tensor together
  Seconds send_s = 0;    // to an engine on other GPUs
  double tensors = 0;    // as a checkpoint has them, with each expert's apart
  double buffer = 0;     // bytes on a GPU, of those under way
};

WeightSync weight_sync(const RlProblem& problem, TrainedModel& policy);

}  // namespace autotune
