#pragma once

#include "autotune/job.h"

namespace autotune {

// Checks job.rl against the job's complete model, cluster and training. What a plan chooses, or
// what follows from the library or from other keys, stays open: `with_defaults` fills that in.
void complete_rl(Job& job);

// The serving job of a complete RL job's engine.
Job rollout_job(const Job& job);

}  // namespace autotune
