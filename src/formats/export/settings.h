#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace autotune {

// A config file's values, by dotted key.
class Settings {
 public:
  // Text is read as a command line's would be: 2, null, a bare word or [a, b].
  template <class Value>
  void set(std::string_view key, const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) {
      at(key) = value;
    } else {
      at(key) = parsed(value);
    }
  }
  void set_word(std::string_view key, std::string_view word) { at(key) = word; }
  void nest(std::string_view key, const Settings& section) { at(key) = section.tree_; }

  [[nodiscard]] bool empty() const { return tree_.empty(); }
  [[nodiscard]] std::string json() const { return tree_.dump(2) + '\n'; }
  // The same as the value of an indented flag.
  [[nodiscard]] std::string json_value() const;
  [[nodiscard]] std::string yaml() const;

 private:
  static nlohmann::ordered_json parsed(std::string_view text);
  nlohmann::ordered_json& at(std::string_view key);

  nlohmann::ordered_json tree_ = nlohmann::ordered_json::object();
};

}  // namespace autotune
