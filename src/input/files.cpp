#include "src/input/files.h"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "src/input/origins.h"
#include "src/input/text.h"

namespace autotune {

std::string read_text_file(const std::filesystem::path& file, std::size_t max_bytes) {
  const auto refusal = [&](const std::string& reason) {
    return error_at(shown(file.string()), "", reason);
  };
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) {
    throw refusal("this is a folder; name a file in it");
  }

  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw refusal("cannot be opened: " + std::generic_category().message(errno));

  std::string text;
  std::array<char, 4096> block{};
  while (stream) {
    stream.read(block.data(), block.size());
    text.append(block.data(), static_cast<std::size_t>(stream.gcount()));
    if (text.size() > max_bytes) {
      throw refusal("is longer than the limit of " + std::to_string(max_bytes) +
                    " bytes; is it the right file?");
    }
  }
  if (stream.bad()) throw refusal("cannot be read: " + std::generic_category().message(errno));
  return text;
}

std::filesystem::path resolve_path(std::string_view typed, const std::filesystem::path& folder) {
  const char* home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe): nothing here sets it
  if (typed.starts_with("~/") && home != nullptr) {
    return std::filesystem::path(home) / typed.substr(2);
  }
  return folder / typed;
}

}  // namespace autotune
