#pragma once

// The output of nccl-tests, old or new, with one test or several.

#include "profiler/measure/measurement.h"
#include "profiler/readers/pasted.h"

namespace autotune {

struct NcclTests {
  std::string device;
  std::string nccl;  // its version, where the output has it
  // Out of place. A group's `local` counts the ranks on one host.
  std::vector<Measurement> measurements;
  std::vector<std::string> skipped;  // tests of collectives that training does not use
};

bool is_nccl_tests(const Pasted& text);
NcclTests read_nccl_tests(const Pasted& text);

}  // namespace autotune
