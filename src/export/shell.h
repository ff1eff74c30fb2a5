#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "autotune/autotune.h"

namespace autotune {

inline constexpr std::string_view kMegatronArray = "MEGATRON_ARGS";

// The text as one word of a POSIX shell.
std::string shell_quote(std::string_view word);

// Bash that exports the environment and puts the arguments in an array. A flag stays beside its
// values, and flags share a line as far as `columns` allows.
std::string shell_script(const Launch& launch, std::string_view array, std::size_t columns);

}  // namespace autotune
