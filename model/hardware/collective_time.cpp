#include "model/hardware/collective_time.h"

#include <algorithm>
#include <cmath>

namespace autotune {
namespace {

// What a collective asks of one level of links: shares of the buffer, and steps in sequence.
struct Load {
  double share = 0;
  double hops = 0;
};

struct Algorithm {
  Load scale_up;
  Load network;
  double LinkCurve::*efficiency = nullptr;
  double ring_steps = 0;  // each of which sends one message through every NIC of a ring
};

Algorithm algorithm_of(Collective collective, const Placement& group) {
  const double ranks = group.ranks;
  const double local = group.local;
  const double domains = group.domains();
  const double inside = local > 1 ? 1 : 0;
  const double across = domains > 1 ? 1 : 0;
  switch (collective) {
    case Collective::all_reduce:  // within each domain, then a tree over them on all their NICs
      return {{2 * (local - 1) / local, 2 * (local - 1)},
              {2 * (domains - 1) / domains / local, 2 * std::log2(domains)},
              &LinkCurve::all_reduce};
    case Collective::all_to_all:  // each rank sends each other its own piece
      return {{(local - 1) / ranks, local - 1},
              {(ranks - local) / ranks, domains - 1},
              &LinkCurve::all_to_all};
    case Collective::send:  // all send to their neighbours at once, and wait for the slowest
      return {{inside, 0}, {across, 0}, &LinkCurve::send};
    default: {
      // A ring moves each byte across every link but one. There are as many rings as ranks in a
      // domain, each leaving it through another NIC.
      const double share = collective == Collective::broadcast ? 1 : (ranks - 1) / ranks;
      return {{inside * share, ranks - domains},
              {across * share / local, domains - 1},
              &LinkCurve::all_gather,
              across * (ranks - 1)};
    }
  }
}

}  // namespace

// Without peer-to-peer, the host's memory takes each byte in and gives it out again, for all the
// GPUs of the node at once.
LinkRates link_rates(const Cluster& cluster) {
  const double link = cluster.gpu.scale_up_gb_s * 1e9;
  const double through_host = kHostMemoryRate / 2 / std::max(1, ranks_on_node(cluster));
  return {.scale_up = cluster.gpu.peer_to_peer ? link : std::min(link, through_host),
          .network = cluster.node_network_gbit * 1e9 / 8 / cluster.gpus_per_node};
}

CollectiveTime collective_parts(Collective collective, double bytes, const Placement& group,
                                const LinkRates& rates, const Calibration& calibration) {
  if (collective == Collective::none || group.ranks == 1) return {};
  const Algorithm algorithm = algorithm_of(collective, group);
  const LinkCurve& near = calibration.scale_up;
  const LinkCurve& far = calibration.network;
  const bool crosses = group.local < group.ranks;
  const LinkCurve& outer = crosses ? far : near;

  const Seconds latency = outer.latency_s + algorithm.scale_up.hops * near.hop_s +
                          algorithm.network.hops * far.hop_s +
                          algorithm.ring_steps * far.ring_step_s;
  const bool crowds =
      collective != Collective::send && group.local > 1 && group.local != kUsualDomain;
  const double crowd = crowds ? std::pow(group.local / kUsualDomain, 1 - near.crowding) : 1;
  const Seconds near_s =
      algorithm.scale_up.share / (rates.scale_up * crowd * near.*algorithm.efficiency);
  const Seconds far_s =
      crosses ? algorithm.network.share / (rates.network * far.*algorithm.efficiency) : 0;
  const Seconds transfer = bytes * std::max(near_s, far_s);
  const Seconds small = outer.small_slowdown * transfer;
  const Seconds large = outer.large_latency * latency;
  return {transfer, latency + small * large / std::sqrt(small * small + large * large)};
}

}  // namespace autotune
