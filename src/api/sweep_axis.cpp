#include "src/api/sweep_axis.h"

#include <fmt/format.h>

#include <algorithm>

#include "src/job/sections.h"
#include "src/text/origins.h"
#include "src/text/text.h"
#include "src/text/value.h"

namespace autotune {
namespace {

constexpr std::string_view kOverPlace = "--over";

double range_number(const std::string& key, std::string_view text) {
  const DocNode node{
      .kind = DocNode::Kind::scalar, .text = std::string(text), .place = std::string(kOverPlace)};
  const Value value(node, key);
  if (key == "training.tokens") return value.large_count({0, 1e18});
  const bool fraction =
      !text.empty() && is_digit(text.back()) && text.find('.') != std::string::npos;
  return fraction ? value.number({0, 1e9}) : value.integer({0, 1e9});
}

void add_range(SweepAxis& axis, std::string_view text, std::size_t dots) {
  const std::size_t colon = text.find(':', dots);
  const double first = range_number(axis.key, text.substr(0, dots));
  const double last = range_number(axis.key, text.substr(0, colon).substr(dots + 2));
  axis.doubles = colon == std::string_view::npos;
  const double step = axis.doubles ? 0 : range_number(axis.key, text.substr(colon + 1));
  if (first > last || (axis.doubles ? first : step) == 0) {
    throw error_at(
        kOverPlace, axis.key,
        fmt::format("{} = {} does not rise; write 64..512 to double, or 0..3:1 for steps", axis.key,
                    shown(text)));
  }
  constexpr double kRounding = 1e-9;
  for (double value = first;
       value < last * (1 - kRounding) && axis.values.size() <= kMostSweepPoints;
       value += axis.doubles ? value : step) {
    axis.values.push_back(fmt::format("{:.12g}", value));
  }
  axis.values.push_back(fmt::format("{:.12g}", last));
}

// A comma in brackets belongs to its value.
void add_list(SweepAxis& axis, std::string_view text) {
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ',';
    depth += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
    if (i < text.size() && (c != ',' || depth > 0)) continue;
    axis.values.emplace_back(trimmed(text.substr(start, i - start)));
    start = i + 1;
  }
  const auto is_cut = [](const std::string& value) {
    return value.empty() || (value.size() == 3 && value[0] == '0' && is_digit(value[1]));
  };
  if (std::ranges::any_of(axis.values, is_cut)) {
    throw error_at(kOverPlace, axis.key,
                   fmt::format("{} = {} has a stray comma; write values as in 512,1024",
                               shown(axis.key), shown(text)));
  }
}

}  // namespace

SweepAxis parse_axis(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos) {
    throw error_at(kOverPlace, "", shown(text) + " is not key=values, as in cluster.gpus=64..4096");
  }
  SweepAxis axis{plain_key(trimmed(text.substr(0, equals)))};
  if (const std::string_view section = section_of(axis.key); !section.empty())
    axis.key = fmt::format("{}.{}", section, axis.key);
  const std::string_view values = trimmed(text.substr(equals + 1));
  const std::size_t dots = values.find("..");
  if (dots != std::string_view::npos && is_digit(values.front())) {
    add_range(axis, values, dots);
  } else {
    add_list(axis, values);
  }
  return axis;
}

}  // namespace autotune
