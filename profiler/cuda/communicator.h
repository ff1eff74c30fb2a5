#pragma once

#include "profiler/cuda/timer.h"

namespace autotune::cuda {

std::unique_ptr<Communicator> connect_nccl(Rendezvous& world, const std::vector<int>& group,
                                           Timer& timer);
std::string nccl_version();

}  // namespace autotune::cuda
