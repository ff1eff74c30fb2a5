#pragma once

// What the module's parts share.

#include <nanobind/nanobind.h>

#include <memory>
#include <variant>

#include "autotune/autotune.h"

namespace autotune {

struct SharedJob {
  std::shared_ptr<const Job> job;
};

struct Export {
  Launch launch;
  Estimate plan;
};

struct Answer {
  std::shared_ptr<const Job> job = std::make_shared<Job>();  // unless the result holds its own
  std::variant<Estimate, SearchResult, Ranks, Export, Comparison, SweepResult, WorkloadTime> result;
};

void define_answer(nanobind::module_& module);
void define_estimator(nanobind::module_& module);

}  // namespace autotune
