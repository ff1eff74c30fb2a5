#include "src/text/csv.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kMostTitleLines = 20;

struct Header {
  std::size_t offset = 0;
  int lines_before = 0;
  char separator = ',';
};

std::optional<Header> find_header(std::string_view text, std::string_view column) {
  Header header;
  for (; header.lines_before < kMostTitleLines && header.offset < text.size();
       ++header.lines_before) {
    const std::size_t end = std::min(text.find('\n', header.offset), text.size());
    for (const char separator : {',', ';', '\t'}) {
      header.separator = separator;
      const auto cells = split_at(text.substr(header.offset, end - header.offset), separator);
      const auto names_it = [&](std::string_view cell) {
        if (cell.size() > 1 && cell.starts_with('"')) cell = cell.substr(1, cell.size() - 2);
        return folded(cell) == folded(column);
      };
      if (cells.size() > 1 && std::ranges::any_of(cells, names_it)) return header;
    }
    header.offset = end + 1;
  }
  return std::nullopt;
}

}  // namespace

bool CsvReader::has_header(std::string_view text, std::string_view column) {
  return find_header(plain_text(text), column).has_value();
}

CsvReader::CsvReader(std::string_view text, std::string file, std::string_view column)
    : text_(plain_text(text)), file_(std::move(file)) {
  const std::optional<Header> header = find_header(text_, column);
  if (!header) {
    throw error_at(file_, "",
                   fmt::format("no header with the column {} is in its first {} lines; save it as "
                               "a CSV file in UTF-8, with its header",
                               column, kMostTitleLines));
  }
  rest_ = std::string_view(text_).substr(header->offset);
  line_ = header->lines_before;
  separator_ = header->separator;
  for (const std::string& cell : next_cells()) {
    const std::string name = plain_key(trimmed(cell));
    if (!name.empty() && std::ranges::count(columns_, name) > 0) {
      throw error_at(fmt::format("{}:{}", file_, line_), "",
                     fmt::format("two columns are named {}; remove one", shown(name)));
    }
    columns_.push_back(name);
  }
}

void CsvReader::require(std::string_view column) const {
  if (std::ranges::count(columns_, column) > 0) return;
  throw error_at(file_, "", fmt::format("the column {} is missing; add it", column));
}

std::vector<std::string> CsvReader::next_cells() {
  const int first_line = ++line_;
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (; !rest_.empty(); rest_.remove_prefix(1)) {
    const char c = rest_.front();
    if (quoted && rest_.starts_with("\"\"")) {
      cells.back() += c;
      rest_.remove_prefix(1);
    } else if (c == '"' && (quoted || trimmed(cells.back()).empty())) {
      quoted = !quoted;
    } else if (!quoted && c == '\n') {
      rest_.remove_prefix(1);
      return cells;
    } else if (!quoted && c == separator_) {
      cells.emplace_back();
    } else {
      line_ += static_cast<int>(c == '\n');
      cells.back() += c;
    }
  }
  if (!quoted) return cells;
  throw error_at(fmt::format("{}:{}", file_, first_line), "",
                 "a quotation mark is never closed; close it, or copy the file again");
}

std::optional<DocNode> CsvReader::next() {
  while (!rest_.empty()) {
    DocNode row{.kind = DocNode::Kind::map, .place = fmt::format("{}:{}", file_, line_ + 1)};
    const std::vector<std::string> cells = next_cells();
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const std::string_view text = trimmed(cells[i]);
      if (text.empty()) continue;
      if (i >= columns_.size()) {
        throw error_at(row.place, "",
                       fmt::format("the row has more cells than the header's {}; put a cell that "
                                   "holds the separator in quotation marks",
                                   columns_.size()));
      }
      row.children.push_back({.kind = DocNode::Kind::scalar,
                              .text = std::string(text),
                              .place = row.place,
                              .key = columns_[i]});
    }
    if (!row.children.empty()) return row;
  }
  return std::nullopt;
}

}  // namespace autotune
