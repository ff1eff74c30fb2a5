#pragma once

#include "autotune/export.h"

namespace autotune {

// For the job's own framework.
Launch own_launch(const Job& job, const Layout& layout);

// Refuses a target whose launch would train other parts of a model than the plan counted.
void check_vision(const Job& job, ExportTarget to);

// Whether the target's format has comments, in which Launch::text repeats the notes.
bool holds_notes(ExportTarget target);

}  // namespace autotune
