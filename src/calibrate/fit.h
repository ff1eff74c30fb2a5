#pragma once

#include <functional>

#include "autotune/profile.h"
#include "src/text/prose.h"

namespace autotune {

using Warn = std::function<void(std::string_view)>;

// For the command, which has colours and warns at once.
FitResult fit(const std::vector<std::filesystem::path>& paths, const FitOptions& options,
              Style style, const Warn& warn);

}  // namespace autotune
