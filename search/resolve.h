#pragma once

#include <span>

#include "autotune/estimate.h"
#include "model/layers/problem.h"
#include "model/pipeline/split.h"
#include "search/options.h"

namespace autotune {

struct Resolved {
  Layout layout;
  Split split;
  std::vector<std::string> notes;
  bool balanced = false;  // the split depends on the recomputation
};

// The one layout that the choices pin, with defaults for the keys that they leave open. Throws if a
// key is a list, or the layout is illegal.
Resolved resolve_layout(const Problem& problem, const LayoutChoices& choices);

// The same, but with the first value of each list.
Resolved first_layout(const Problem& open, const LayoutChoices& choices);

// That, from a settled problem and the choices' variants. The layout does not state its split.
Resolved first_of_variants(const Problem& problem, const LayoutChoices& choices,
                           std::span<const Variant> variants);

// Changes it to another recomputation, unless it is `balanced`.
void take_recomputation(const RecomputeOption& option, Resolved& resolved);

// The estimate of `resolve_layout`'s, with its notes.
Estimate estimate_choices(const Problem& problem, const LayoutChoices& choices);

// Throws if an `order` is malformed.
void check_orders(const LayoutChoices& choices);

}  // namespace autotune
