#pragma once

// Where a file has to change, by its syntax. Each takes its plain_text, and throws the reason if it
// cannot tell.

#include "src/formats/import/tool.h"
#include "src/shell/words.h"

namespace autotune {

struct KeyChange {
  Words path;
  nlohmann::ordered_json value;  // null removes the key
};

// For JSON too.
Splices yaml_splices(const std::string& text, const std::vector<KeyChange>& changes);

// `args` are the script's settings before the changes, none of which has a `path`.
// The training command starts on `line`.
Splices script_splices(const std::string& text, int line, const Arguments& args,
                       const Changes& changes);

// The same for a command that takes key=value. A null is written out.
Splices override_splices(const std::string& text, int line, const Arguments& args,
                         const Changes& changes);

// As a change's value, it is written as null, and removes no key.
inline nlohmann::ordered_json written_null() { return nlohmann::ordered_json::value_t::discarded; }

// On one line, and read alike as JSON and as YAML 1.1.
std::string flow_text(const nlohmann::ordered_json& value);

// What follows a flag, quoted for a shell.
std::string flag_values(const nlohmann::ordered_json& value);

// How a script with these settings has or would have this one.
std::string flag_spelling(const Arguments& args, const std::string& setting);

}  // namespace autotune
