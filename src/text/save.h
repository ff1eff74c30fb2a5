#pragma once

#include <filesystem>
#include <string_view>

namespace autotune {

inline constexpr std::string_view kBackupExtension = ".bak";

// Creates the file's folder, and throws now if save() could not write there later.
void prepare_to_save(const std::filesystem::path& file);

// A reader sees the old text or all of the new. An old file with other text stays as FILE.1.bak,
// or the next free number, whose path is returned. The file keeps its mode, and a symbolic link
// stays one: the file behind it is written. If this throws, nothing has changed.
std::filesystem::path save(const std::filesystem::path& file, std::string_view text);

}  // namespace autotune
