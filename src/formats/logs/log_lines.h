#pragma once

// A log's lines, one at a time, in memory that does not depend on the log.

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

namespace autotune {

class LogLines {
 public:
  // A file or a pipe. Throws if it cannot be read, or is compressed or in UTF-16.
  explicit LogLines(const std::filesystem::path& file);

  // Before the first line is taken: the file's start; and all of it, if it is short enough.
  [[nodiscard]] std::string_view head() const { return buffer_; }
  std::string whole(std::size_t most_bytes);

  // Without colour codes. A line that is cut, or too long, loses its last word, which may be a part
  // of a number. The text is valid until the next call.
  std::optional<std::string_view> next();

  [[nodiscard]] const std::string& file() const { return file_; }
  [[nodiscard]] std::string place() const;  // of the last line

 private:
  bool refill();

  std::string file_;
  std::ifstream stream_;
  std::string buffer_;
  std::size_t at_ = 0;
  std::string line_;
  std::int64_t number_ = 1;
  char last_break_ = '\0';
};

bool mentions(std::string_view line, std::string_view text);

// What follows the first `label`; empty if there is none.
std::string_view text_after(std::string_view line, std::string_view label);

// The number that follows, which may have commas between its thousands. `then` must come next.
std::optional<double> number_after(std::string_view line, std::string_view label,
                                   std::string_view then = "");

// The same, for a whole number; 0 if there is none.
int count_after(std::string_view line, std::string_view label, std::string_view then = "");

}  // namespace autotune
