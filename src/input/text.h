#pragma once

// Comparing what people type, and quoting it back to them.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace autotune {

bool is_digit(char c);
std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);

// The parts between separators, trimmed.
std::vector<std::string_view> split_at(std::string_view text, char separator);

// One spelling for "Llama-3.1-70B" and "llama3_1 70b". A break between two digits is kept, since
// Qwen2-57B is not Qwen2.5-7B.
std::string folded(std::string_view name);

// The index of the name that `typed` most resembles; the first of equals.
std::size_t nearest(std::string_view typed, const std::vector<std::string>& names);

// For a message: cut short if it is long, and quoted with escapes unless it is printable.
std::string shown(std::string_view text);

// "a, b or c"
std::string one_of(const std::vector<std::string>& names);

}  // namespace autotune
