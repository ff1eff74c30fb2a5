#include "src/output/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <numeric>

namespace autotune {
namespace {

constexpr std::size_t kNarrowestText = 16;

std::string pad(const std::string& cell, std::size_t width, Align align) {
  return align == Align::right ? fmt::format("{:>{}}", cell, width)
                               : fmt::format("{:<{}}", cell, width);
}

}  // namespace

std::string table(const std::vector<Column>& columns, const std::vector<Row>& rows, Style style) {
  std::vector<Row> all{{.tone = Tone::strong}};
  for (const Column& column : columns) all.front().cells.push_back(column.heading);
  all.insert(all.end(), rows.begin(), rows.end());

  const bool wraps = columns.back().align == Align::left;
  std::vector<std::size_t> widths(columns.size() - (wraps ? 1 : 0));
  for (const Row& row : all) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      widths[i] = std::max(widths[i], row.cells.at(i).size());
    }
  }
  const std::size_t needed = std::reduce(widths.begin(), widths.end());
  const std::size_t room = kColumns - (wraps ? kNarrowestText : 0);
  const std::string gap(needed + 2 * (columns.size() - 1) <= room ? 2 : 1, ' ');

  std::string text;
  for (const Row& row : all) {
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      line += pad(row.cells[i], widths[i], columns[i].align) + gap;
    }
    const std::size_t left = kColumns - std::min(line.size(), room);
    const auto rest = wraps ? wrap(row.cells.back(), left) : std::vector<std::string>();
    line = rest.empty() ? line : hang(line, rest);
    line.erase(line.find_last_not_of(" \n") + 1);
    text += style.paint(row.tone, line) + '\n';
  }
  return text;
}

}  // namespace autotune
