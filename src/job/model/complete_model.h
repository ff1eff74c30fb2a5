#pragma once

#include "autotune/model.h"

namespace autotune {

// The model, checked, with every default filled in that does not depend on the rest of the job.
// Its errors have a key but no place.
Model complete_model(const Model& model);

}  // namespace autotune
