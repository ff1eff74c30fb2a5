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
void add_evidence_notes(std::vector<std::string>& notes, const Problem& problem,
                        const Layout& layout);

}  // namespace autotune
