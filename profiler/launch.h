#pragma once

// Who this process is, from the variables that torchrun, srun and mpirun set.

#include <functional>
#include <optional>
#include <string>

namespace autotune {

inline constexpr int kMostRanks = 1024;

struct RankPlace {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  std::string address;  // of rank 0
  int port = 0;
};

using Environment = std::function<std::optional<std::string>(const char* name)>;

// One rank alone, if no launcher has set anything.
RankPlace place_from(const Environment& environment);

}  // namespace autotune
