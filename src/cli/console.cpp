#include "src/cli/console.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <system_error>

namespace autotune {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr std::chrono::milliseconds kProgressInterval{100};

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Style style_of(int descriptor) {
  return {isatty(descriptor) == 1 && variable("NO_COLOR").empty() && variable("TERM") != "dumb"};
}

void tell(Tone tone, std::string_view label, std::string_view message) {
  std::cerr << style_of(STDERR_FILENO).paint(tone, label) << ' ' << printable(message) << '\n';
}

}  // namespace

Style result_style() { return style_of(STDOUT_FILENO); }

void survive_failed_writes() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void print_result(std::string_view text) {
  if (std::cout << text << std::flush) return;
  const int cause = errno;
  if (cause == EPIPE) {
    std::signal(SIGPIPE, SIG_DFL);
    std::raise(SIGPIPE);
  }
  throw std::system_error(cause, std::generic_category(), "cannot write the result");
}

ProgressLine::~ProgressLine() {
  if (shown_) std::cerr << kEraseLine << std::flush;
}

Progress ProgressLine::progress() {
  if (isatty(STDERR_FILENO) != 1 || variable("TERM") == "dumb") return {};
  return [this](std::string_view what, std::size_t done, std::size_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_) return;
    next_ = now + kProgressInterval;
    shown_ = true;
    std::cerr << kEraseLine << done << " of " << total << ' ' << what << std::flush;
  };
}

void print_note(std::string_view message) { tell(Tone::strong, "note:", message); }
void print_warning(std::string_view message) { tell(Tone::warning, "warning:", message); }
void print_error(std::string_view message) { tell(Tone::bad, "error:", message); }

}  // namespace autotune
