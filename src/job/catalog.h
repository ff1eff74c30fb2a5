#pragma once

// The built-in models and devices, found by name or alias in any case and spelling.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/autotune.h"

namespace autotune {

// As the data file has it: what it leaves unsaid is not yet filled in.
std::optional<Model> builtin_model(std::string_view name);
std::optional<Device> builtin_device(std::string_view name);

// The built-in devices that have this one's chip at its clock, the nearest in bandwidths first.
std::vector<std::string> same_chip(const Device& device);

}  // namespace autotune
