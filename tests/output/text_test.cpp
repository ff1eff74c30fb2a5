#include "src/text/prose.h"

#include "src/output/table.h"
#include "testing.h"

namespace autotune {

TEST_CASE("a user's text cannot steer the terminal") {
  CHECK(printable("a\x1b[2J\nb") == R"(a\x1b[2J\nb)");
  CHECK(printable("\xff") == R"(\xff)");
  CHECK_FALSE(contains(printable("\xc2\x9b"), "\x9b"));
  CHECK(printable(R"(modèle "a\b")") == R"(modèle "a\b")");
}

TEST_CASE("numbers are written as people read them") {
  CHECK(grouped(8'030'261'248) == "8,030,261,248");
  CHECK(abbreviated(8'030'261'248) == "8.03B");
  CHECK(abbreviated(671e9) == "671B");
  CHECK(significant(0.012345) == "0.0123");
  CHECK(significant(1234.6) == "1235");
  CHECK(gib(Bytes{3} << 29U) == "1.5");
  CHECK(counted(1, "micro-batch") == "1 micro-batch");
  CHECK(counted(2, "micro-batch") == "2 micro-batches");
}

TEST_CASE("lines break between words, under their label") {
  CHECK(hang("- ", wrap("one two three", 7)) == "- one two\n  three\n");
}

TEST_CASE("a table aligns its columns, and colours only when asked") {
  const std::vector<Column> columns{{"name", Align::left}, {"n"}};
  const std::vector<Row> rows{{{"a", "100"}, Tone::bad}};
  CHECK(table(columns, rows, {}) == "name    n\na     100\n");
  CHECK(contains(table(columns, rows, {.colour = true}), "\x1b[31ma     100\x1b[0m"));
}

}  // namespace autotune
