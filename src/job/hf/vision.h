#pragma once

#include "src/job/hf/config_map.h"

namespace autotune {

// From a whole config, once its decoder is read. A class without a tower is left without one.
void read_vision(const Config& config, Model& model);

}  // namespace autotune
