#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace autotune {

inline constexpr std::size_t kMaxFileBytes = std::size_t{1} << 20U;

// The bytes of a file or a pipe. Throws an Error that names it if it is missing, unreadable, a
// folder or too long.
std::string read_text_file(const std::filesystem::path& file,
                           std::size_t max_bytes = kMaxFileBytes);

// A path as typed in a file that lies in `folder`; "~/" is the home folder.
std::filesystem::path resolve_path(std::string_view typed, const std::filesystem::path& folder);

}  // namespace autotune
