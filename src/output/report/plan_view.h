#pragma once

#include "autotune/autotune.h"
#include "src/output/report/page.h"

namespace autotune {

// The job must be complete.
PlanView view_of(const Job& job, const Estimate& plan, std::string_view name, std::string verdict);

}  // namespace autotune
