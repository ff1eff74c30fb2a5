#include "src/export/settings.h"

#include <algorithm>
#include <cstddef>

#include "src/input/text.h"

namespace autotune {
namespace {

using KeyPath = std::vector<std::string_view>;

std::size_t shared_sections(const KeyPath& one, const KeyPath& other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

std::string indented(std::size_t depth, std::string_view line) {
  return std::string(2 * depth, ' ').append(line);
}

}  // namespace

std::string Settings::json() const {
  std::string text = "{";
  KeyPath last;
  const auto close_to = [&](std::size_t sections) {
    for (std::size_t depth = last.size(); depth > sections + 1; --depth)
      text += '\n' + indented(depth - 1, "}");
  };
  for (const auto& [key, value] : values_) {
    const KeyPath path = split_at(key, '.');
    const std::size_t shared = shared_sections(path, last);
    close_to(shared);
    if (!last.empty()) text += ',';
    for (std::size_t depth = shared; depth < path.size(); ++depth) {
      text += '\n' + indented(depth + 1, fmt::format("\"{}\": ", path[depth]));
      text += depth + 1 < path.size() ? "{" : value;
    }
    last = path;
  }
  close_to(0);
  return text + "\n}\n";
}

std::string Settings::json_value() const {
  std::string whole = json();
  whole.pop_back();
  std::string text;
  for (const char letter : whole) text += letter == '\n' ? "\n  " : std::string(1, letter);
  return text;
}

std::string Settings::yaml() const {
  std::string text;
  KeyPath last;
  for (const auto& [key, value] : values_) {
    const KeyPath path = split_at(key, '.');
    for (std::size_t depth = shared_sections(path, last); depth < path.size(); ++depth) {
      text += indented(depth, path[depth]);
      text += depth + 1 < path.size() ? ":\n" : ": " + value + '\n';
    }
    last = path;
  }
  return text;
}

}  // namespace autotune
