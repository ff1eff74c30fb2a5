#pragma once

// What `profile` and its self-check both need: a device, and the other ranks.

#include "profiler/ranks/collective_sweep.h"
#include "src/cli/measure_verbs.h"

namespace autotune {

RankPlace place_of_process();

// Ends the process with a message if a collective hangs.
Team team_of(Backend& backend, Rendezvous& world);

// With a warning if an earlier file had to be moved aside.
void save_and_tell(const std::filesystem::path& file, std::string_view text);

}  // namespace autotune
