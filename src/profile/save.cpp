#include "src/profile/save.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <sstream>

#include "src/input/origins.h"

namespace autotune {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const fs::path& file, const std::string& reason) {
  throw error_at(file.string(), "",
                 fmt::format("cannot be written: {}; name another place", reason));
}

// Hidden, so that `fit` passes over one that a crash has left.
fs::path write_draft(const fs::path& file, std::string_view text) {
  fs::path draft = file.parent_path() / fmt::format(".{}.{}", file.filename().string(), getpid());
  std::FILE* stream = std::fopen(draft.c_str(), "wb");
  if (stream == nullptr) refuse(file, std::generic_category().message(errno));
  const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
                       std::fflush(stream) == 0 && fsync(fileno(stream)) == 0;
  if (std::fclose(stream) == 0 && written) return draft;
  const std::string reason = std::generic_category().message(errno);
  fs::remove(draft);
  refuse(file, reason);
}

bool holds(const fs::path& file, std::string_view text) {
  if (fs::file_size(file) != text.size()) return false;
  std::ostringstream content;
  content << std::ifstream(file, std::ios::binary).rdbuf();
  return content.str() == text;
}

fs::path back_up(const fs::path& file) {
  for (int number = 1;; ++number) {
    fs::path backup = fmt::format("{}.{}{}", file.string(), number, kBackupExtension);
    if (fs::copy_file(file, backup, fs::copy_options::skip_existing)) return backup;
  }
}

}  // namespace

void prepare_to_save(const fs::path& file) {
  std::error_code error;
  if (file.has_parent_path()) fs::create_directories(file.parent_path(), error);
  if (error) refuse(file, error.message());
  if (!file.has_filename() || (fs::exists(file) && !fs::is_regular_file(file))) {
    refuse(file, "it is not a plain file");
  }
  fs::remove(write_draft(file, ""));
}

fs::path save(const fs::path& file, std::string_view text) {
  prepare_to_save(file);
  fs::path backup = fs::exists(file) && !holds(file, text) ? back_up(file) : fs::path();
  fs::rename(write_draft(file, text), file);
  return backup;
}

}  // namespace autotune
