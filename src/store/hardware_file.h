#pragma once

// The file that `autotune profile --hardware` writes: one measurement a line.

#include "profiler/measure/measurement.h"

namespace autotune {

std::string hardware_text(const HardwareRun& run);
HardwareRun parse_hardware(std::string_view text, const std::string& file);

}  // namespace autotune
