#pragma once

#include "model/layers/tower.h"

namespace autotune {

// Fills empty towers from model.traced.
void lower_traced(const Model& model, Towers& towers);

}  // namespace autotune
