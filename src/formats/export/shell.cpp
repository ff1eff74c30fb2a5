#include "src/formats/export/shell.h"

#include <fmt/ranges.h>

#include <vector>

#include "src/formats/export/targets.h"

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

std::string command_line(const Launch& launch) {
  std::string line = fmt::format("{}", fmt::join(flags_with_values(launch.arguments), " "));
  std::erase(line, '\n');
  return line;
}

std::string saved_as(std::string_view name, std::string_view text) {
  return fmt::format("cat >\"$folder/{}\" <<'END_OF_PLAN'\n{}END_OF_PLAN\n", name, text);
}

std::string ranks_on_node(const Cluster& cluster, std::string_view node) {
  const Nodes nodes = nodes_of(cluster);
  const int last = cluster.gpus - (nodes.count - 1) * nodes.gpus_each;
  if (last == nodes.gpus_each) return std::to_string(last);
  return fmt::format("$(({} == {} ? {} : {}))", node, nodes.count - 1, last, nodes.gpus_each);
}

}  // namespace autotune
