#pragma once

// Results go to stdout, and everything else to stderr.

#include <chrono>
#include <string_view>

#include "autotune/search.h"
#include "src/text/prose.h"

namespace autotune {

// Colour if stdout is a terminal and NO_COLOR does not forbid it.
Style result_style();

// From here on, a closed pipe or a limit on a file's size fails a write and does not end the work.
void survive_failed_writes();

// Throws if the text cannot be written, as on a full disk. If its reader has gone, the process ends
// quietly, so a verb writes its files first.
void print_result(std::string_view text);

// Keeps a line on stderr up to date, if that is a terminal and the work has taken a second.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();  // erases it

  Progress progress();  // which must not outlive this

 private:
  std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::seconds(1);
  bool shown_ = false;
};

void print_note(std::string_view message);
void print_warning(std::string_view message);
void print_error(std::string_view message);

}  // namespace autotune
