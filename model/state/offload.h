#pragma once

// The host's memory, and the link to it.

#include <span>
#include <string>

#include "model/core/layout_keys.h"
#include "model/layers/problem.h"

namespace autotune {

// Why no layout of the job can offload so, with the way out; or nothing.
std::string offload_refusal(const Problem& problem, Offload offload);

// Megatron offloads what layers keep, and cannot recompute then. The others offload the inputs of
// recomputed layers.
Recompute recompute_under_offload(const Problem& problem);
inline bool offload_admits(const Problem& problem, Offload offload, Recompute recompute) {
  return !offloads_activations(offload) || recompute == recompute_under_offload(problem);
}

Seconds host_link_time(double bytes, const Cluster& cluster);

// For a rank's work that is bound by the host's memory, while the node's other ranks do the same.
Seconds host_stream_time(double bytes, const Cluster& cluster);

Seconds host_adam_time(double parameters, const Cluster& cluster);

// From the bytes that one rank of each stage offloads. The ranks' own processes are added.
double fullest_node(std::span<const double> stages, const Cluster& cluster, const Layout& layout);

}  // namespace autotune
