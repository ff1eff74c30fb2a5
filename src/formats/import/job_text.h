#pragma once

#include <string>

#include "src/formats/import/draft.h"

namespace autotune {

// The draft as YAML, under comments that hold its notes and what it leaves out.
std::string job_text(const Draft& draft);

}  // namespace autotune
