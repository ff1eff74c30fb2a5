#pragma once

// Expands a script's words without running anything. What cannot be known stays in the text as a
// gap, which names the variable that would fill it, and so travels with the text that holds it.

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace autotune {

using Words = std::vector<std::string>;
using Variables = std::map<std::string, Words>;  // a scalar is an array of one
using Truth = std::optional<bool>;               // empty if only running the script would tell

// A gap is one of the first two, a variable's name, and the third.
inline constexpr char kUnset = '\x01';    // bash would take it as empty
inline constexpr char kUnknown = '\x02';  // it could be anything
inline constexpr char kGapEnd = '\x03';

std::string gap(char kind, std::string_view name);
bool has_gap(std::string_view text);
bool has_unknown(std::string_view text);
// The name in the first gap. It is empty for a command's output that no variable has held.
std::string gap_name(std::string_view text);
std::string without_gaps(std::string_view text, std::string_view filler = "");

// A file's own name, without the folders, the password or the query that its path or URL may have.
std::string file_label(std::string_view path);

// ".../Qwen3-8B", of a path whose gaps are all in its folders; empty for any other text.
std::string without_open_folders(std::string_view path);

// The runs of characters between separators.
Words words_of(std::string_view text, std::string_view separators = " \t\n");
std::string joined(const Words& words, std::string_view separator = " ");
std::optional<long long> whole_number(std::string_view text);
bool matches_pattern(const std::string& text, const std::string& pattern);

class Scope {
 public:
  Variables variables;
  Words positional;
  std::string place;  // of the statement that is evaluated

  Words fields(std::string_view raw);      // split, as a command's arguments are
  std::string text(std::string_view raw);  // whole, as an assignment's value is
  std::string document(std::string_view raw);

  // Counts work, and throws once a script has needed more than any launch script does.
  void spend(std::size_t bytes);

 private:
  class Expansion;
  std::size_t spent_ = 0;
  int depth_ = 0;
};

// The value of an expanded $((...)), or a gap.
std::string shell_arithmetic(std::string_view expression, const Variables& variables);

// The expanded words between the brackets of [ ] or [[ ]].
Truth shell_condition(const Words& words, bool with_patterns);

}  // namespace autotune
