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

// The arguments on one line, each quoted.
std::string command_line(const Launch& launch);

// Bash that writes a file into $folder.
std::string saved_as(std::string_view name, std::string_view text);

// A word of bash for the number of ranks on a node, whose index is in the variable `node`.
std::string ranks_on_node(const Cluster& cluster, std::string_view node);

}  // namespace autotune
