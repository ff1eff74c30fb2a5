#include "src/job/embedded.h"

namespace autotune {

std::optional<std::string_view> embedded_file(std::string_view path) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path == path) return file.text;
  }
  return std::nullopt;
}

std::vector<std::string> embedded_names(std::string_view folder) {
  const std::string prefix = std::string(folder) + '/';
  std::vector<std::string> names;
  for (const EmbeddedFile& file : embedded_files()) {
    if (!file.path.starts_with(prefix)) continue;
    const std::string_view name = file.path.substr(prefix.size());
    names.emplace_back(name.substr(0, name.rfind('.')));
  }
  return names;
}

}  // namespace autotune
