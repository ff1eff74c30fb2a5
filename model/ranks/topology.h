#pragma once

// Where the ranks of a group sit. Ranks fill one NVLink domain after another.

#include "model/core/quantities.h"
#include "model/ranks/grid.h"

namespace autotune {

struct Placement {
  int ranks = 1;
  int local = 1;  // of them in each domain

  [[nodiscard]] int domains() const { return ceil_div(ranks, local); }
  auto operator<=>(const Placement&) const = default;
};

inline std::string_view link_of(const Placement& group) {
  if (group.ranks == 1) return "none";
  return group.domains() == 1 ? "nvlink" : "network";
}

// The GPUs of each domain that the job uses. A rack of 72 is used as 64 by a job of 256, as
// schedulers place it, so that no group straddles two racks.
int used_domain(const Cluster& cluster);

// Of the worst placed group.
Placement place(const Grid& grid, Axes varying, int domain);

struct Placements {
  Placement tp;
  Placement cp;
  Placement ep;
  Placement etp;
  Placement pp;
  Placement dp_cp;  // reduces the gradients of all but the experts
  Placement edp;
};

Placements place_groups(const Cluster& cluster, const Layout& layout);

// Every group of the layout, and exactly which links they cross.
Ranks list_ranks(const Cluster& cluster, const Layout& layout);

}  // namespace autotune
