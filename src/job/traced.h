#pragma once

#include "src/job/fields.h"

namespace autotune {

Field traced_field(Traced& member);

// In place of the checks and defaults of a model that keys describe.
void complete_traced(Model& model);

}  // namespace autotune
