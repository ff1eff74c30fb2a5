#include "profiler/readers/pasted.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "autotune/error.h"

namespace autotune {
namespace {

constexpr std::size_t kLongestQuote = 40;
constexpr double kLargestNumber = 1e15;

// The length of a colour code such as "ESC[4m" at the start; a paste often loses the ESC.
std::size_t colour_code(std::string_view text) {
  const std::size_t open = text.starts_with('\x1b') ? 1 : 0;
  if (!text.substr(open).starts_with('[')) return 0;
  const std::size_t end = text.find_first_not_of("0123456789;", open + 1);
  return end != std::string_view::npos && end > 1 && text[end] == 'm' ? end + 1 : 0;
}

// The length of a byte-order mark, a no-break space or a colour code.
std::size_t decoration(std::string_view text) {
  for (const std::string_view mark : {"\xEF\xBB\xBF", "\xC2\xA0"}) {
    if (text.starts_with(mark)) return mark.size();
  }
  return colour_code(text);
}

std::string cleaned(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const std::size_t skipped = decoration(text);
    plain += skipped > 0 ? ' ' : text.front();
    text.remove_prefix(std::max<std::size_t>(skipped, 1));
  }
  return plain;
}

}  // namespace

std::vector<std::string_view> split_words(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (std::size_t at = text.find_first_not_of(separators); at != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(separators, at);
    words.push_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return words;
}

std::optional<double> number_in(std::string_view word) {
  double value = 0;
  const auto [end, status] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (status != std::errc() || end != word.data() + word.size()) return std::nullopt;
  return std::abs(value) <= kLargestNumber ? std::optional(value) : std::nullopt;
}

std::vector<std::string_view> PastedLine::words() const { return split_words(text, " \t|`*>"); }

Pasted::Pasted(std::string_view text, std::string file) : file_(std::move(file)) {
  if (text.find('\0') != std::string_view::npos) refuse(1, "is not UTF-8 text; save it as that");
  for (int number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    PastedLine line{number, cleaned(text.substr(0, end))};
    if (!line.words().empty()) lines_.push_back(std::move(line));
    text.remove_prefix(std::min(text.size(), end + (text.substr(end).starts_with("\r\n") ? 2 : 1)));
  }
}

bool Pasted::mentions(std::string_view text) const {
  return std::any_of(lines_.begin(), lines_.end(), [text](const PastedLine& line) {
    return line.text.find(text) != std::string::npos;
  });
}

void Pasted::refuse(int line, std::string_view complaint) const {
  throw Error("", fmt::format("{}:{}: {}", file_, line, complaint));
}

double Pasted::positive(const PastedLine& line, std::string_view name,
                        std::string_view word) const {
  const double value = number_in(word).value_or(0);
  if (value > 0) return value;
  refuse(line.number, fmt::format("{} is \"{}\"; write a positive number, with a point for any "
                                  "fraction and no separators",
                                  name, word.substr(0, kLongestQuote)));
}

}  // namespace autotune
