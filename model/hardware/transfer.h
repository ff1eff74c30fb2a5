#pragma once

// Communication as a fact, before it has a price. Time and the exported workloads both read it.

#include <algorithm>
#include <array>
#include <utility>

#include "model/layers/operator.h"
#include "model/ranks/topology.h"

namespace autotune {

// The first four are those of Group.
enum class Party { tp, cp, ep, etp, dp, edp, pp, embedding };

// So many equal calls of one collective. `bytes` is one call's whole buffer on one rank.
struct Transfer {
  Collective collective = Collective::none;
  double bytes = 0;
  Party party = Party::tp;
  Placement group;
  double calls = 1;

  [[nodiscard]] bool moves() const {
    return collective != Collective::none && group.ranks > 1 && calls > 0;
  }
};

inline std::pair<Party, Placement> route_of(const Exchange& exchange,
                                            const Placements& placements) {
  const std::array groups{placements.tp, placements.cp, placements.ep, placements.etp};
  const auto index = static_cast<std::size_t>(exchange.group);
  Placement group = groups[index];
  if (exchange.ranks > 0)
    group = {exchange.ranks, std::clamp(group.local / exchange.stride, 1, exchange.ranks)};
  return {static_cast<Party>(index), group};
}

// What the data-parallel ranks exchange of some weights: the dense ones, then the experts'.
struct StateTransfers {
  std::array<Transfer, 3> gathers;     // the last is of LoRA's frozen weights
  std::array<Transfer, 4> reductions;  // the last two follow the first two
  double buckets = 0;
};

}  // namespace autotune
