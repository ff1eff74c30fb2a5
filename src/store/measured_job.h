#pragma once

#include "autotune/job.h"

namespace autotune {

// The job that baselines really measure, given whose `modules` ran: Megatron's or transformers'.
// The job's own framework and kernels describe only the user's script, and only if it can be one.
Job measured_job(Job job, Framework modules, bool own_script);

// For a serving job, the completed job that trains its model in transformers on its prompts.
Job as_training_job(const Job& served);

}  // namespace autotune
