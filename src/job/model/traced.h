#pragma once

#include "src/job/fields.h"

namespace autotune {

Field traced_field(Traced& member);

// In place of the checks and defaults of a model that keys describe.
void complete_traced(Model& model);

// Gives a job of a traced model its defaults, and refuses what a trace cannot tell. It comes before
// the defaults that all jobs take.
void complete_traced_job(Job& job);

}  // namespace autotune
