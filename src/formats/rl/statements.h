#pragma once

// A plan of reinforcement learning, in the common settings.

#include "src/formats/export/targets.h"
#include "src/formats/megatron/edits.h"

namespace autotune {

// Throws if the GPUs cannot be counted in nodes.
std::vector<Stated> rl_statements(const Job& job, const Layout& layout);

// Those that do not concern the trainer or the cluster.
std::vector<Stated> generation_statements(const Job& job);

// The variables that the engine needs on every node.
Environment engine_environment(const Job& job, const Layout& layout);

// The trainer's job: on its own GPUs, and without the layers that it does not train.
Job trainer_job_of(Job job);

}  // namespace autotune
