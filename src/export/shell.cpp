#include "src/export/shell.h"

#include <fmt/format.h>

#include <vector>

namespace autotune {
namespace {

std::vector<std::string> flags_with_values(const std::vector<std::string>& arguments) {
  std::vector<std::string> flags;
  for (const std::string& argument : arguments) {
    if (flags.empty() || argument.starts_with("--")) {
      flags.push_back(shell_quote(argument));
    } else {
      flags.back() += ' ' + shell_quote(argument);
    }
  }
  return flags;
}

}  // namespace

std::string shell_quote(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,:/";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos) {
    return std::string(word);
  }
  std::string quoted = "'";
  for (const char letter : word) {
    if (letter == '\'') quoted += "'\\'";
    quoted += letter;
  }
  return quoted + "'";
}

std::string shell_script(const Launch& launch, std::string_view array, std::size_t columns) {
  std::string script;
  for (const auto& [name, value] : launch.environment) {
    script += fmt::format("export {}={}\n", name, shell_quote(value));
  }
  script += fmt::format("{}=(", array);
  std::size_t used = columns;
  for (const std::string& flag : flags_with_values(launch.arguments)) {
    if (used + 1 + flag.size() > columns) {
      script += "\n ";
      used = 1;
    }
    script += ' ' + flag;
    used += 1 + flag.size();
  }
  return script + "\n)\n";
}

}  // namespace autotune
