#pragma once

// Where the ranks are, which groups they form, and which of them lag.

#include <span>
#include <string>
#include <vector>

#include "autotune/ranks.h"
#include "model/ranks/topology.h"

namespace autotune {

class Peers {
 public:
  // Each rank's host.
  Peers(std::vector<std::string> hosts, const Cluster& cluster);

  [[nodiscard]] Placement place(const std::vector<int>& group) const;

  // Distinct ways to split the ranks into groups of several: the plan's, if it has as many ranks,
  // and the tp and dp groups of a tp of 2, of one NVLink domain and of all the ranks.
  [[nodiscard]] std::vector<Groups> partitions(std::span<const Layout> plans) const;

  // Sentences. Each takes one time for each rank.
  [[nodiscard]] std::vector<std::string> slow_gpus(const std::vector<double>& times) const;
  [[nodiscard]] std::vector<std::string> slow_links(const Groups& groups,
                                                    const std::vector<double>& times) const;

 private:
  std::vector<std::string> hosts_;
  Cluster cluster_;
  std::vector<int> domains_;  // of each rank, named by its first rank
};

}  // namespace autotune
