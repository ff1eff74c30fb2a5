#include "src/formats/export/settings.h"

#include <yaml-cpp/emitter.h>

#include "src/text/text.h"

namespace autotune {
namespace {

// Words are quoted, since YAML reads some, such as "no", as other things.
void emit(YAML::Emitter& out, const nlohmann::ordered_json& value) {
  if (value.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, each] : value.items())
      emit(out << YAML::Key << key << YAML::Value, each);
    out << YAML::EndMap;
  } else if (value.is_array()) {
    out << YAML::Flow << YAML::BeginSeq;
    for (const auto& each : value) emit(out, each);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    out << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_null()) {
    out << YAML::LowerNull << YAML::Null;
  } else {
    out << value.dump();
  }
}

}  // namespace

nlohmann::ordered_json Settings::parsed(std::string_view text) {
  auto value = nlohmann::ordered_json::parse(text, nullptr, false);
  if (!value.is_discarded()) return value;
  if (!text.starts_with('[')) return text;
  value = nlohmann::ordered_json::array();
  for (const std::string_view item : split_words(text, "[, ]")) value.push_back(parsed(item));
  return value;
}

nlohmann::ordered_json& Settings::at(std::string_view key) {
  nlohmann::ordered_json* node = &tree_;
  for (const std::string_view part : split_at(key, '.')) node = &(*node)[std::string(part)];
  return *node;
}

std::string Settings::json_value() const {
  std::string text;
  for (const char letter : tree_.dump(2)) text += letter == '\n' ? "\n  " : std::string(1, letter);
  return text;
}

std::string Settings::yaml() const {
  YAML::Emitter out;
  emit(out, tree_);
  return std::string(out.c_str()) + '\n';
}

}  // namespace autotune
