#include "src/job/embedded.h"

#include <filesystem>

namespace autotune {

std::optional<std::string_view> embedded_file(std::string_view path) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path == path) return file.text;
  }
  return std::nullopt;
}

std::map<std::string, EmbeddedFile> embedded_entries(std::string_view folder) {
  const std::string prefix = std::string(folder) + '/';
  std::map<std::string, EmbeddedFile> entries;
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path.starts_with(prefix))
      entries.emplace(std::filesystem::path(file.path).stem().string(), file);
  }
  return entries;
}

std::vector<std::string> embedded_names(std::string_view folder) {
  std::vector<std::string> names;
  for (const auto& [name, file] : embedded_entries(folder)) names.push_back(name);
  return names;
}

}  // namespace autotune
