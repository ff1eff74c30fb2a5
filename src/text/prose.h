#pragma once

// Words and numbers as a person reads them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/cluster.h"

namespace autotune {

inline constexpr std::size_t kColumns = 100;

enum class Tone { plain, strong, warning, bad };

struct Style {
  bool colour = false;

  [[nodiscard]] std::string paint(Tone tone, std::string_view text) const;
};

// With control characters and invalid UTF-8 written as escapes, so that text stays text.
std::string printable(std::string_view text);

// The items, joined by spaces into lines of at most `columns`. An item is never broken.
std::vector<std::string> fill(const std::vector<std::string>& items, std::size_t columns);
std::vector<std::string> wrap(std::string_view text, std::size_t columns);

// The first line after `label`, and the others under it.
std::string hang(std::string_view label, const std::vector<std::string>& lines);

// Printable and wrapped at kColumns, after `label`.
std::string paragraph(std::string_view text, std::string_view label = "");

std::string grouped(std::int64_t count);                         // 1,234,567
std::string counted(std::int64_t count, std::string_view noun);  // 1 layer; 2 layers
std::string abbreviated(double count);                           // 70.6B
std::string significant(double value);                           // 0.0123; 1.23; 1230
std::string gib(Bytes bytes);                                    // 79.1
std::string percent(double share);                               // 41.2%

}  // namespace autotune
