#pragma once

// The YAML files of data/, compiled into the program. Paths are relative to data/.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace autotune {

struct EmbeddedFile {
  std::string_view path;
  std::string_view text;
};

// Sorted by path.
std::span<const EmbeddedFile> embedded_files();

std::optional<std::string_view> embedded_file(std::string_view path);

// The files at any depth under a folder such as "gpus", by their names without ".yaml".
std::map<std::string, EmbeddedFile> embedded_entries(std::string_view folder);
std::vector<std::string> embedded_names(std::string_view folder);

}  // namespace autotune
