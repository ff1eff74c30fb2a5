#include "src/text/prose.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <sstream>
#include <utility>

namespace autotune {

std::string Style::paint(Tone tone, std::string_view text) const {
  constexpr std::array kCodes{"", "1", "33", "31"};
  if (!colour || tone == Tone::plain) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes.at(static_cast<std::size_t>(tone)), text);
}

std::string printable(std::string_view text) {
  // fmt also adds quotes, and escapes quotes and backslashes, which are harmless here.
  const std::string quoted = fmt::format("{:?}", text);
  std::string plain;
  for (std::size_t at = 1; at + 1 < quoted.size(); ++at) {
    if (quoted[at] == '\\' && (quoted[at + 1] == '"' || quoted[at + 1] == '\\')) ++at;
    plain += quoted[at];
  }
  return plain;
}

std::vector<std::string> fill(const std::vector<std::string>& items, std::size_t columns) {
  std::vector<std::string> lines;
  for (const std::string& item : items) {
    if (lines.empty() || lines.back().size() + 1 + item.size() > columns) {
      lines.push_back(item);
    } else {
      lines.back() += ' ' + item;
    }
  }
  return lines;
}

std::vector<std::string> wrap(std::string_view text, std::size_t columns) {
  std::istringstream words{std::string(text)};
  return fill({std::istream_iterator<std::string>(words), {}}, columns);
}

std::string hang(std::string_view label, const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    text += fmt::format("{:{}}{}\n", text.empty() ? label : "", label.size(), line);
  }
  return text;
}

std::string paragraph(std::string_view text, std::string_view label) {
  return hang(label, wrap(printable(text), kColumns - label.size()));
}

std::string grouped(std::int64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string counted(std::int64_t count, std::string_view noun) {
  const std::string_view plural = noun.ends_with("ch") ? "es" : "s";
  return fmt::format("{} {}{}", grouped(count), noun, count == 1 ? "" : plural);
}

std::string abbreviated(double count) {
  constexpr std::array<std::pair<double, char>, 4> kScales{
      {{1e12, 'T'}, {1e9, 'B'}, {1e6, 'M'}, {1e3, 'k'}}};
  for (const auto& [scale, letter] : kScales) {
    if (count >= scale) return significant(count / scale) + letter;
  }
  return fmt::format("{:.0f}", count);
}

std::string significant(double value) {
  if (!std::isnormal(value)) return fmt::format("{}", value);
  const int whole_digits = static_cast<int>(std::floor(std::log10(std::abs(value)))) + 1;
  return fmt::format("{:.{}f}", value, std::clamp(3 - whole_digits, 0, 6));
}

std::string gib(Bytes bytes) {
  return fmt::format("{:.1f}", static_cast<double>(bytes) / (1U << 30U));
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

}  // namespace autotune
