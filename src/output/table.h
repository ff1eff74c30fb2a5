#pragma once

#include <string>
#include <vector>

#include "src/text/prose.h"

namespace autotune {

enum class Align { right, left };

struct Column {
  std::string heading;
  Align align = Align::right;
};

struct Row {
  std::vector<std::string> cells;
  Tone tone = Tone::plain;
};

struct Table {
  std::vector<Column> columns;
  std::vector<Row> rows;
};

// A last column that is aligned left is wrapped into what the others leave of kColumns.
std::string table(const std::vector<Column>& columns, const std::vector<Row>& rows, Style style);

}  // namespace autotune
