#pragma once

// What only whole steps of reinforcement learning show. The values here are where a fit starts;
// those in use come from data/fitted/rl.yaml.

#include "model/core/calibration.h"

namespace autotune {

struct RlConstants {
  // What an engine inside a library takes beyond a server.
  Seconds layer_host_s = 3e-4;  // the least for a layer, whose attention runs outside the graphs
  Seconds step_host_s = 1e-3;
  Seconds rank_host_s = 2e-4;   // to hand a step to each tp rank's worker
  Seconds token_host_s = 2e-5;  // for each token's log-probability, on its way to the trainer

  Seconds tensor_host_s = 5e-4;   // to gather, rename, hand over and load one tensor of the weights
  Seconds driver_token_s = 2e-6;  // one process pads, scores and deals out every token of a step
  Seconds switch_s = 3;           // the engine sleeps and wakes, and both sides empty their caches
  double swap_rate = 0.5;         // of whole models to and from the host, against pinned copies
  double error = 0.25;            // in the logarithm of a step, at the 80th percentile
};

inline std::vector<Constant> constants_of(RlConstants& c) {
  return {{"layer_host_s", &c.layer_host_s, 1e-6, 1e-2},
          {"step_host_s", &c.step_host_s, 1e-5, 5e-2},
          {"rank_host_s", &c.rank_host_s, 1e-6, 1e-2},
          {"token_host_s", &c.token_host_s, 1e-7, 1e-3},
          {"tensor_host_s", &c.tensor_host_s, 1e-5, 1e-2},
          {"driver_token_s", &c.driver_token_s, 1e-8, 1e-4},
          {"switch_s", &c.switch_s, 0.1, 60},
          {"swap_rate", &c.swap_rate, 0.02, 1},
          {"error", &c.error, 0.01, 2}};
}

}  // namespace autotune
