#pragma once

// Configs of nested keys, as Hydra and OmegaConf read them. A setting's name is its dotted path.

#include <set>

#include "src/formats/import/tool.h"
#include "src/shell/words.h"

namespace autotune {

// "a.b=1", "+a.b=1", "++a.b=1" or "~a.b". False for any other word. `given` has the place, and the
// doubt about a word that has a gap.
bool add_override(const std::string& word, Argument given, Arguments& args);

// Adds the keys that the run does not have yet, so a config comes before those that it inherits.
class DottedKeys {
 public:
  // Every key gets the run's own config as its file, since an edit of it belongs there.
  explicit DottedKeys(Run& run) : run_(run) {}

  void add(const DocNode& map, const std::string& prefix = "");

 private:
  Run& run_;
  std::set<std::string> closed_;  // maps that take nothing from the configs that follow
};

// With each ${...} replaced by its value. One that cannot be told is in doubt.
Arguments interpolated(const Arguments& args, std::span<const Setting> defaults);

// A value as an override has it, before the shell's quotes.
std::string override_text(const nlohmann::ordered_json& value);

}  // namespace autotune
