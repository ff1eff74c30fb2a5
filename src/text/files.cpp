#include "src/text/files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <utility>

#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

thread_local InputFiles* current_inputs = nullptr;

}  // namespace

InputFiles::InputFiles() : outer_(std::exchange(current_inputs, this)) {}
InputFiles::~InputFiles() { current_inputs = outer_; }

void InputFiles::add(const std::filesystem::path& file) {
  if (std::ranges::count(files_, file) == 0) files_.push_back(file);
}

void InputFiles::forget(const std::filesystem::path& file) { std::erase(files_, file); }

void InputFiles::spare(const std::filesystem::path& output, std::string_view option) const {
  std::error_code ignored;
  // Saving creates the folders on the way, after which "new/../job.yaml" exists too.
  const std::filesystem::path target = std::filesystem::weakly_canonical(output, ignored);
  for (const std::filesystem::path& file : files_) {
    if (!std::filesystem::equivalent(file, target, ignored)) continue;
    throw error_at(output.string(), "",
                   "writing here would replace the input " + file.string() + "; give another " +
                       std::string(option));
  }
}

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
  if (current_inputs != nullptr) current_inputs->add(file);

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
