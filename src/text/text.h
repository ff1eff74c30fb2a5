#pragma once

// Cleaning and comparing what people type or paste, and quoting it back to them.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace autotune {

// Without what Windows and web pages add: byte-order marks, no-break spaces and carriage returns.
// UTF-16, whose bytes alternate with 0, stays as it is.
std::string plain_text(std::string_view text);

// With `filler` in place of each colour code, such as "ESC[4m". A paste often loses the ESC.
std::string without_colours(std::string_view text, std::string_view filler);

bool is_digit(char c);
std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);

// The parts between separators, trimmed.
std::vector<std::string_view> split_at(std::string_view text, char separator);

// The parts between any of the separators, without the empty ones.
std::vector<std::string_view> split_words(std::string_view text, std::string_view separators);

// One spelling for "Llama-3.1-70B" and "llama3_1 70b". A break between two digits is kept, since
// Qwen2-57B is not Qwen2.5-7B.
std::string folded(std::string_view name);

// The index of the name that `typed` most resembles; the first of equals.
std::size_t nearest(std::string_view typed, const std::vector<std::string>& names);

// The same, but only if a slip of the hand could have made `typed` of it.
std::optional<std::size_t> close_match(std::string_view typed,
                                       const std::vector<std::string>& names);

// For a message: cut short if it is long, and quoted with escapes unless it is printable.
std::string shown(std::string_view text);

// "a, b or c"
std::string one_of(const std::vector<std::string>& names);

}  // namespace autotune
