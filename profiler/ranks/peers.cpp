#include "profiler/ranks/peers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace autotune {
namespace {

// Sound GPUs of one kind differ by up to a tenth under their power limits, and links by more.
constexpr double kSlowGpu = 1.2;
constexpr double kSlowLink = 1.5;

// Of two, the faster.
double usual(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return times[(times.size() - 1) / 2];
}

}  // namespace

Peers::Peers(std::vector<std::string> hosts, const Cluster& cluster)
    : hosts_(std::move(hosts)), cluster_(cluster) {
  const int size = cluster.nvlink_domain;
  std::map<std::string, std::vector<int>> by_host;
  for (int rank = 0; rank < std::ssize(hosts_); ++rank) {
    std::vector<int>& neighbours = by_host[size > cluster.gpus_per_node ? "" : hosts_[rank]];
    neighbours.push_back(rank);
    domains_.push_back(neighbours[(neighbours.size() - 1) / size * size]);
  }
}

Placement Peers::place(const std::vector<int>& group) const {
  std::set<int> domains;
  for (const int rank : group) domains.insert(domains_[rank]);
  const auto ranks = static_cast<int>(group.size());
  return {ranks, ceil_div(ranks, static_cast<int>(domains.size()))};
}

std::vector<Groups> Peers::partitions(std::span<const Layout> plans) const {
  const auto ranks = static_cast<int>(hosts_.size());
  std::vector<Groups> all;
  const auto add = [&all](const Groups& groups) {
    if (groups.front().size() > 1 && std::find(all.begin(), all.end(), groups) == all.end()) {
      all.push_back(groups);
    }
  };
  if (!plans.empty() && cluster_.gpus == ranks) {
    for (const GroupSet& set : list_ranks(cluster_, plans.front()).sets) add(set.groups);
  }
  const auto domain = static_cast<int>(std::count(domains_.begin(), domains_.end(), 0));
  for (const int most : {2, domain, ranks}) {
    const int tp = std::gcd(most, ranks);
    const RankGenerator generator({.tp = tp, .dp = ranks / tp}, "tp-dp");
    add(generator.groups("tp"));
    add(generator.groups("dp"));
  }
  return all;
}

std::vector<std::string> Peers::slow_gpus(const std::vector<double>& times) const {
  const double typical = usual(times);
  std::vector<std::string> findings;
  for (std::size_t rank = 0; rank < times.size(); ++rank) {
    if (times[rank] <= kSlowGpu * typical) continue;
    findings.push_back(fmt::format(
        "The GPU of rank {} on {} takes {:.2f} times as long as its peers for a GEMM; every step "
        "waits for it.",
        rank, hosts_[rank], times[rank] / typical));
  }
  return findings;
}

// A group's peers are those that cross as many domains.
std::vector<std::string> Peers::slow_links(const Groups& groups,
                                           const std::vector<double>& times) const {
  const auto slowest = [&times](const std::vector<int>& group) {
    return times[*std::max_element(group.begin(), group.end(),
                                   [&times](int a, int b) { return times[a] < times[b]; })];
  };
  std::map<Placement, std::vector<double>> peers;
  for (const std::vector<int>& group : groups) peers[place(group)].push_back(slowest(group));

  std::vector<std::string> findings;
  for (const std::vector<int>& group : groups) {
    const double ratio = slowest(group) / usual(peers[place(group)]);
    if (ratio <= kSlowLink) continue;
    std::set<std::string> hosts;
    for (const int rank : group) hosts.insert(hosts_[rank]);
    findings.push_back(
        fmt::format("A link among ranks {} on {} is slow: a send takes {:.1f} times as long as in "
                    "the other groups.",
                    fmt::join(group, ", "), fmt::join(hosts, ", "), ratio));
  }
  return findings;
}

}  // namespace autotune
