#include "model/layers/blocks/traced.h"

namespace autotune {

void lower_traced(const Model& /*model*/, Towers& /*towers*/) {}

}  // namespace autotune
