#pragma once

// Who this process is, from the variables that torchrun, srun and mpirun set.

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace autotune {

inline constexpr int kMostRanks = 1024;
inline constexpr std::string_view kLoopback = "127.0.0.1";

struct RankPlace {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  std::string address;  // of rank 0
  int port = 0;
  bool several_hosts = false;  // if the launcher says so
  std::string run;             // what its ranks share, and those of another job do not
};

using Environment = std::function<std::optional<std::string>(const char* name)>;

// One rank alone, if no launcher has set anything.
RankPlace place_from(const Environment& environment);

}  // namespace autotune
