#include <algorithm>
#include <span>

#include "src/shell/words.h"

namespace autotune {
namespace {

using Operands = std::span<const std::string>;

Truth negation(Truth truth) { return truth ? Truth(!*truth) : truth; }

Truth is_filled(const std::string& text) {
  if (!without_gaps(text).empty() && !has_unknown(text)) return true;
  return has_unknown(text) ? Truth() : Truth(false);
}

Truth compare_numbers(const std::string& left, std::string_view sign, const std::string& right,
                      bool empty_is_zero) {
  if (!empty_is_zero && (left.empty() || right.empty())) return false;
  const auto first = whole_number(left.empty() ? "0" : left);
  const auto second = whole_number(right.empty() ? "0" : right);
  if (!first || !second) return std::nullopt;
  if (sign == "-eq") return *first == *second;
  if (sign == "-ne") return *first != *second;
  if (sign == "-lt") return *first < *second;
  if (sign == "-le") return *first <= *second;
  if (sign == "-gt") return *first > *second;
  if (sign == "-ge") return *first >= *second;
  return std::nullopt;
}

Truth comparison(Operands words, bool with_patterns) {
  if (has_unknown(words[0]) || has_unknown(words[2])) return std::nullopt;
  const std::string left = without_gaps(words[0]);
  const std::string right = without_gaps(words[2]);
  const std::string& sign = words[1];
  if (sign != "=" && sign != "==" && sign != "!=")
    return compare_numbers(left, sign, right, with_patterns);
  return (with_patterns ? matches_pattern(left, right) : left == right) != (sign == "!=");
}

// Tests of files are unknown: the script runs on another machine.
Truth single_test(Operands words, bool with_patterns) {
  if (words.empty()) return false;
  if (words.size() == 1) return is_filled(words[0]);
  if (words.size() % 2 == 0 && words[0] == "!")
    return words.size() > 4 ? Truth() : negation(single_test(words.subspan(1), with_patterns));
  if (words.size() == 2 && words[0] == "-n") return is_filled(words[1]);
  if (words.size() == 2 && words[0] == "-z") return negation(is_filled(words[1]));
  if (words.size() != 3) return std::nullopt;
  if (words[0] == "!") return negation(single_test(words.subspan(1), with_patterns));
  return comparison(words, with_patterns);
}

// Alternatives, each of which is a row of tests that must all hold.
Truth joined_tests(Operands words, bool with_patterns, bool alternatives) {
  const std::string_view in_double = alternatives ? "||" : "&&";
  const std::string_view in_single = alternatives ? "-o" : "-a";
  bool open = false;
  for (auto start = words.begin();;) {
    const auto end = std::find(start, words.end(), with_patterns ? in_double : in_single);
    const Truth truth = alternatives ? joined_tests({start, end}, with_patterns, false)
                                     : single_test({start, end}, with_patterns);
    if (truth == alternatives) return truth;
    open |= !truth.has_value();
    if (end == words.end()) return open ? Truth() : Truth(!alternatives);
    start = end + 1;
  }
}

}  // namespace

Truth shell_condition(const Words& words, bool with_patterns) {
  const auto groups = [](const std::string& word) {
    return word.starts_with('(') || word.ends_with(')');
  };
  if (std::ranges::any_of(words, groups)) return std::nullopt;
  return joined_tests(words, with_patterns, true);
}

}  // namespace autotune
