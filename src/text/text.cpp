#include "src/text/text.h"
#include "src/text/prose.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace autotune {
namespace {

constexpr std::size_t kLongestShown = 160;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (c == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

// Edits for each character. A name with a word added, as in "hidden_size", or with letters swapped,
// is nearer than its edits say.
double unlikeness(std::string_view a, std::string_view b) {
  if (a.size() < b.size()) std::swap(a, b);
  const double edits = static_cast<double>(edit_distance(a, b)) / static_cast<double>(a.size() + 1);
  if (b.size() > 2 && std::ranges::is_permutation(a, b)) return edits / 2;
  if (b.size() <= 2 || a.find(b) == std::string_view::npos) return edits;
  return a.starts_with(b) ? edits / 3 : edits / 2;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string changed;
  std::size_t start = 0;
  for (std::size_t at; (at = text.find(from, start)) != std::string::npos; start = at + from.size())
    changed.append(text, start, at - start) += to;
  if (start > 0) text = changed.append(text, start);
}

}  // namespace

std::string plain_text(std::string_view text) {
  std::string plain(text);
  if (plain.find('\0') != std::string::npos) return plain;
  replace_all(plain, "\xEF\xBB\xBF", "");
  replace_all(plain, "\xC2\xA0", " ");
  replace_all(plain, "\r\n", "\n");
  replace_all(plain, "\r", "\n");
  return plain;
}

std::string without_colours(std::string_view text, std::string_view filler) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::size_t end = text[at] == '[' ? text.find_first_not_of("0123456789;", at + 1) : at;
    if (end < text.size() && end > at + 1 && text[end] == 'm') {
      plain += filler;
      at = end;
    } else if (text[at] != '\x1b') {
      plain += text[at];
    }
  }
  return plain;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (true) {
    const std::size_t end = text.find(separator);
    parts.push_back(trimmed(text.substr(0, end)));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string_view> split_words(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  for (std::size_t at = text.find_first_not_of(separators); at != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(separators, at);
    words.push_back(text.substr(at, end - at));
    at = text.find_first_not_of(separators, end);
  }
  return words;
}

std::string folded(std::string_view name) {
  std::string result;
  bool after_break = false;
  for (const char c : lower_case(trimmed(name))) {
    const bool is_break = c == '-' || c == '_' || c == '.' || c == ' ';
    if (after_break && is_digit(c) && !result.empty() && is_digit(result.back())) result += '-';
    if (!is_break) result += c;
    after_break = is_break;
  }
  return result;
}

std::size_t nearest(std::string_view typed, const std::vector<std::string>& names) {
  const std::string wanted = folded(typed.substr(0, kLongestShown));
  std::vector<double> scores;
  scores.reserve(names.size());
  for (const std::string& name : names) scores.push_back(unlikeness(wanted, folded(name)));
  return static_cast<std::size_t>(std::min_element(scores.begin(), scores.end()) - scores.begin());
}

std::optional<std::size_t> close_match(std::string_view typed,
                                       const std::vector<std::string>& names) {
  constexpr double kMostUnlike = 0.34;  // about one edit in three characters
  if (names.empty()) return std::nullopt;
  const std::size_t index = nearest(typed, names);
  const double unlike = unlikeness(folded(typed.substr(0, kLongestShown)), folded(names[index]));
  return unlike <= kMostUnlike ? std::optional(index) : std::nullopt;
}

std::string shown(std::string_view text) {
  const std::string_view start = text.substr(0, kLongestShown);
  const bool plain = !start.empty() && printable(start) == start;
  return (plain ? std::string(start) : fmt::format("{:?}", start)) + (start == text ? "" : "...");
}

std::string one_of(const std::vector<std::string>& names) {
  std::string text;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (i > 0) text += i + 1 == names.size() ? " or " : ", ";
    text += names[i];
  }
  return text;
}

}  // namespace autotune
