#pragma once

// How a Trainer's run gets the sharder of a plan, and which plans that leaves to a search.

#include "src/formats/trainer/sharder.h"

namespace autotune {

Changes joined_changes(Changes changes, const Changes& more);

std::vector<Edit> sharding_edits(const Run& run, const Job& job, const Layout& layout);

// The top of the config that the run's `deepspeed` holds.
Section deepspeed_section(const Run& run);

// The sizes of the mesh, where the run states any.
Changes mesh_changes(const Run& run, const Layout& layout);

}  // namespace autotune
