#pragma once

// What `to_json` writes, before it is text. The library exports these for the Python package alone.

#include <nlohmann/json_fwd.hpp>

#include "autotune/autotune.h"

namespace autotune {

AUTOTUNE_API nlohmann::ordered_json json_tree(const Job& job, const Estimate& result);
AUTOTUNE_API nlohmann::ordered_json json_tree(const Job& job, const SearchResult& result);
AUTOTUNE_API nlohmann::ordered_json json_tree(const Comparison& result);
AUTOTUNE_API nlohmann::ordered_json json_tree(const SweepResult& result);
AUTOTUNE_API nlohmann::ordered_json json_tree(const WorkloadTime& result);
AUTOTUNE_API nlohmann::ordered_json json_tree(const Launch& launch, const Estimate& plan);

}  // namespace autotune
