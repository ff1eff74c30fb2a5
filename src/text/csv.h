#pragma once

// A table as programs and spreadsheets save it.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/text/document.h"

namespace autotune {

class CsvReader {
 public:
  // The header is the first row that has `column`; its separator is a comma, a semicolon or a tab.
  CsvReader(std::string_view text, std::string file, std::string_view column);
  CsvReader(const CsvReader&) = delete;

  static bool has_header(std::string_view text, std::string_view column);

  // In lower case, with underscores.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }
  void require(std::string_view column) const;

  // The next row that is not empty, as a map of its cells that are not empty.
  std::optional<DocNode> next();

 private:
  std::vector<std::string> next_cells();

  const std::string text_;
  std::string_view rest_;
  std::string file_;
  char separator_ = ',';
  int line_ = 0;
  std::vector<std::string> columns_;
};

}  // namespace autotune
