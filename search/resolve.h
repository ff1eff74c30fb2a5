#pragma once

#include "model/problem.h"
#include "model/split.h"

namespace autotune {

struct Resolved {
  Layout layout;
  Split split;
  std::vector<std::string> notes;
};

// The one layout that the choices pin, with defaults for the keys that they leave open. Throws if a
// key is a list, or the layout is illegal.
Resolved resolve_layout(const Problem& problem, const LayoutChoices& choices);

// The same, but with the first value of each list.
Resolved first_layout(const Problem& problem, const LayoutChoices& choices);

// Throws if a value is out of range, as it can be in choices that no job file gave.
void check_choices(const LayoutChoices& choices);

}  // namespace autotune
