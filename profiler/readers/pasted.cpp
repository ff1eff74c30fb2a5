#include "profiler/readers/pasted.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "autotune/error.h"

namespace autotune {
namespace {

constexpr std::size_t kLongestQuote = 40;
constexpr double kLargestNumber = 1e15;

}  // namespace

std::optional<double> number_in(std::string_view word) {
  double value = 0;
  const auto [end, status] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (status != std::errc() || end != word.data() + word.size()) return std::nullopt;
  return std::abs(value) <= kLargestNumber ? std::optional(value) : std::nullopt;
}

std::vector<std::string_view> PastedLine::words() const { return split_words(text, " \t|`*>"); }

Pasted::Pasted(std::string_view text, std::string file) : file_(std::move(file)) {
  if (text.find('\0') != std::string_view::npos) refuse(1, "is not UTF-8 text; save it as that");
  std::istringstream lines(without_colours(plain_text(text), " "));
  for (PastedLine line{1}; std::getline(lines, line.text); ++line.number) {
    if (!line.words().empty()) lines_.push_back(line);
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
