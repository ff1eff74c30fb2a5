#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace autotune {

inline constexpr std::size_t kMaxFileBytes = std::size_t{1} << 20U;

// The bytes of a file or a pipe. Throws an Error that names it if it is missing, unreadable, a
// folder or too long.
std::string read_text_file(const std::filesystem::path& file,
                           std::size_t max_bytes = kMaxFileBytes);

// The files that a command reads, so that it writes over none of them. While one exists, it learns
// of each file that read_text_file opens on its thread, such as the config that a job names.
class InputFiles {
 public:
  InputFiles();
  InputFiles(const InputFiles&) = delete;
  InputFiles& operator=(const InputFiles&) = delete;
  ~InputFiles();

  void add(const std::filesystem::path& file);
  void forget(const std::filesystem::path& file);

  // Throws if `output`, which `option` names, is one of them under any name or link.
  void spare(const std::filesystem::path& output, std::string_view option) const;

 private:
  std::vector<std::filesystem::path> files_;
  InputFiles* outer_;
};

// A path as typed in a file that lies in `folder`; "~/" is the home folder.
std::filesystem::path resolve_path(std::string_view typed, const std::filesystem::path& folder);

}  // namespace autotune
