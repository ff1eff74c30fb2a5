#pragma once

// A file of data/fitted/.

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>

#include "model/core/calibration.h"

namespace autotune {

inline std::string lines_of(std::span<const Constant> constants) {
  std::string text;
  for (const Constant& constant : constants)
    text += fmt::format("{}: {:.4g}\n", constant.name, *constant.value);
  return text;
}

inline void write_fitted(const std::filesystem::path& folder, std::string_view name,
                         const std::string& lines) {
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(folder / fmt::format("{}.yaml", name));
  file << "# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.\n"
       << lines;
}

}  // namespace autotune
