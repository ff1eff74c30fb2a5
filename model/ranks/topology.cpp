#include "model/ranks/topology.h"

#include <algorithm>

namespace autotune {
namespace {

GroupSet list_groups(const char* name, const Grid& grid, Axes varying, int domain) {
  GroupSet set{.name = name, .groups = grid.groups(varying)};
  const int size = static_cast<int>(set.groups.front().size());
  for (const std::vector<int>& group : set.groups) {
    int domains = 1;
    for (int i = 1; i < size; ++i) domains += group[i] / domain == group[i - 1] / domain ? 0 : 1;
    set.domains = std::max(set.domains, domains);
  }
  set.ranks_per_domain = ceil_div(size, set.domains);
  set.link = size == 1 ? "none" : set.domains == 1 ? "nvlink" : "network";
  return set;
}

}  // namespace

int used_domain(const Cluster& cluster) {
  const int domain = cluster.nvlink_domain;
  if (cluster.gpus <= domain) return domain;
  for (int used = domain; 2 * used > domain && used >= cluster.gpus_per_node;
       used -= cluster.gpus_per_node) {
    if (cluster.gpus % used == 0) return used;
  }
  return domain;
}

Placement place(const Grid& grid, Axes varying, int domain) {
  Placement placement;
  int extent = 1;  // the groups repeat after this many ranks
  for (const Grid::Side& side : grid.sides()) {
    if ((side.axis & varying) == 0 || side.size == 1) continue;
    placement.ranks *= side.size;
    placement.local *= std::clamp(domain / side.stride, 1, side.size);
    extent = side.stride * side.size;
  }
  if (grid.ranks() <= domain) {
    placement.local = placement.ranks;
  } else if (placement.local == placement.ranks && domain % extent != 0) {
    placement.local = ceil_div(placement.ranks, 2);  // some group straddles a boundary
  }
  return placement;
}

Placements place_groups(const Cluster& cluster, const Layout& layout) {
  const int domain = used_domain(cluster);
  const Grid dense = dense_grid(layout);
  const Grid experts = expert_grid(layout);
  return {.tp = place(dense, axis::tp, domain),
          .cp = place(dense, axis::cp, domain),
          .ep = place(experts, axis::ep, domain),
          .etp = place(experts, axis::tp, domain),
          .pp = place(dense, axis::pp, domain),
          .dp_cp = place(dense, axis::dp | axis::cp, domain),
          .edp = place(experts, axis::dp, domain)};
}

Ranks list_ranks(const Cluster& cluster, const Layout& layout) {
  const int domain = used_domain(cluster);
  const Grid dense = dense_grid(layout);
  const Grid experts = expert_grid(layout);
  return {
      layout,
      {list_groups("tp", dense, axis::tp, domain), list_groups("cp", dense, axis::cp, domain),
       list_groups("dp", dense, axis::dp, domain), list_groups("pp", dense, axis::pp, domain),
       list_groups("dp-cp", dense, axis::dp | axis::cp, domain),
       list_groups("ep", experts, axis::ep, domain), list_groups("etp", experts, axis::tp, domain),
       list_groups("edp", experts, axis::dp, domain)}};
}

}  // namespace autotune
