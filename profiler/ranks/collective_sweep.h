#pragma once

// Times collectives, on all the groups of a kind at once. Every rank makes the same calls.

#include <array>

#include "profiler/measure/kernel_sweep.h"
#include "profiler/ranks/peers.h"
#include "profiler/ranks/rendezvous.h"

namespace autotune {

inline constexpr std::array kCollectives{Collective::all_reduce,     Collective::all_gather,
                                         Collective::reduce_scatter, Collective::all_to_all,
                                         Collective::broadcast,      Collective::send};

struct Team {
  Backend& backend;
  Rendezvous& world;
  // Called from another thread if a collective outlasts the world's timeout. It must not return.
  std::function<void(const std::string& message)> give_up;
  Interrupted interrupted = never_interrupted;

  [[nodiscard]] std::unique_ptr<Communicator> connect(const std::vector<int>& group) const;

  // Whether a small collective gives this rank the right result.
  [[nodiscard]] bool verify(Communicator& communicator, Collective collective,
                            const std::vector<int>& group) const;
};

// Adds the times of the slowest rank, NCCL's memory and any slow link to the run. If any rank is
// interrupted, all stop at the next collective and return false.
bool sweep_collectives(const Team& team, const Peers& peers, const std::vector<Groups>& partitions,
                       const OnMeasured& progress, HardwareRun& run);

}  // namespace autotune
