#pragma once

// The ranks meet at rank 0, and exchange small messages through it. Whoever is missing, silent or
// gone, every other rank ends with an Error that names it. A rank of another job is turned away.

#include <string>
#include <vector>

#include "profiler/ranks/launch.h"
#include "profiler/ranks/socket.h"

namespace autotune {

class Rendezvous {
 public:
  Rendezvous(const RankPlace& place, double timeout_s);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] double timeout_s() const { return timeout_s_; }

  // Every rank's message, in their order. No rank returns before all have called.
  std::vector<std::string> gather(const std::string& mine);
  std::vector<double> gather(double mine);

 private:
  void admit_ranks(const RankPlace& place);
  void join(const RankPlace& place);
  [[nodiscard]] std::string await_answer() const;
  [[noreturn]] void fail_all(const std::string& message) const;

  int rank_;
  int ranks_;
  double timeout_s_;
  std::vector<Socket> peers_;  // by rank; any rank but 0 has only the first
};

}  // namespace autotune
