#pragma once

#include <string>
#include <vector>

#include "autotune/estimate.h"
#include "model/layers/problem.h"
#include "model/ranks/topology.h"

namespace autotune {

// What a reader should know beside the figures.
std::vector<std::string> notes_on(const Problem& problem, const Placements& placements,
                                  const Estimate& result);

// Those of them that say where the evidence is thin.
void add_moe_note(std::vector<std::string>& notes, const Problem& problem);
void add_evidence_notes(std::vector<std::string>& notes, const Problem& problem,
                        const Layout& layout);

// Of a node that needs so many bytes of its host's memory, whether it has them or not.
std::string host_memory_note(double bytes, const Cluster& cluster);

template <class Count>
double in_gib(Count bytes) {
  return static_cast<double>(bytes) / kGiB;
}

}  // namespace autotune
