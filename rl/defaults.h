#pragma once

#include "autotune/error.h"
#include "autotune/job.h"

namespace autotune {

// With every key filled in that follows from the others. What a plan chooses stays open.
Rl with_defaults(Rl rl, const Training& training);

// An error of the engine as a serving job, in the keys of an RL job.
Error of_rollout(const Error& error);

}  // namespace autotune
