#pragma once

#include "profiler/measure/backend.h"

namespace autotune::cpu {

// Collectives in which every rank's buffer passes through rank 0's sockets. They are right, and
// slow: they let several ranks run the whole chain on any machine.
std::unique_ptr<Communicator> connect_through(Rendezvous& world, const std::vector<int>& group);

}  // namespace autotune::cpu
