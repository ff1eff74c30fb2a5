#pragma once

#include <string>
#include <string_view>

#include "src/text/document.h"

namespace autotune {

// The place of every node that an override made.
inline constexpr std::string_view kOverridePlace = "--set";

// Applies "section.key=value", or "key=value", to a job's document, whose keys must be respelled
// already. A key set under a preset, a config or a device's name makes that the `base` of a map.
// Returns the key in full.
std::string apply_override(DocNode& job, std::string_view assignment);

// respell_keys, for every map of a tree.
void respell_all_keys(DocNode& node);

}  // namespace autotune
