#pragma once

#include "src/job/fields.h"

namespace autotune {

Field layer_types_field(std::vector<LayerType>& member);
Field layer_pattern_field(std::vector<int>& member);

}  // namespace autotune
