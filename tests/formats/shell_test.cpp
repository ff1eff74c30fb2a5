#include "src/formats/export/shell.h"

#include "testing.h"

namespace autotune {

TEST_CASE("only words that a shell would read differently are quoted") {
  CHECK(shell_quote("--norm-epsilon") == "--norm-epsilon");
  CHECK(shell_quote("4095,0") == "4095,0");
  CHECK(shell_quote("Et|(tt|)*30mL") == "'Et|(tt|)*30mL'");
  CHECK(shell_quote("$(it's)") == R"('$(it'\''s)')");
  CHECK(shell_quote("") == "''");
}

TEST_CASE("a line of a script never parts a flag from its values") {
  const Launch launch{.environment = {{"A", "b c"}},
                      .arguments = {"--bf16", "--modules", "mlp", "moe", "--tp", "8"}};
  CHECK(shell_script(launch, "X", 28) ==
        "export A='b c'\nX=(\n  --bf16 --modules mlp moe\n  --tp 8\n)\n");
  CHECK(shell_script(launch, "X", 0) ==
        "export A='b c'\nX=(\n  --bf16\n  --modules mlp moe\n  --tp 8\n)\n");
}

}  // namespace autotune
