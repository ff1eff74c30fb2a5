#pragma once

#include "src/job/fields.h"

namespace autotune {

// The key model.quantization: a map, or `none`.
Field quantization_field(Quantization& member);

}  // namespace autotune
