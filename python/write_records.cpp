// Writes autotune/_records.py: a class for each object in the command's JSON.

#include <fstream>

#include "src/output/json_object.h"

int main(int /*argc*/, char** argv) try {
  std::ofstream file(argv[1]);
  file << "\"\"\"The objects inside the command's JSON, as the build finds them.\"\"\"\n\n"
          "from __future__ import annotations\n\nfrom dataclasses import dataclass\n";
  const nlohmann::ordered_json types = autotune::result_types();
  for (const auto& [type, fields] : types.items()) {
    // A result is a view of its JSON, and only inherits its fields' types.
    file << (type.ends_with("Fields") ? "\n\n" : "\n\n@dataclass(frozen=True)\n") << "class "
         << type << ":\n";
    for (const auto& [name, kind] : fields.items())
      file << "    " << name << ": " << kind.get<std::string>() << '\n';
  }
  return file.flush() ? 0 : 1;
} catch (const std::exception&) {
  return 1;
}
