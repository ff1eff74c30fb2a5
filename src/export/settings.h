#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace autotune {

// A config file's values, by dotted key. The keys of a section must be set one after another.
class Settings {
 public:
  // A number, a boolean, or text that reads alike in JSON and YAML, such as null or [1, 2].
  template <class Value>
  void set(std::string_view key, const Value& value) {
    values_.emplace_back(key, fmt::format("{}", value));
  }

  // The word must need no escapes.
  void set_word(std::string_view key, std::string_view word) {
    set(key, fmt::format("\"{}\"", word));
  }

  // All of `section`'s values, under `key`.
  void nest(std::string_view key, const Settings& section) {
    for (const auto& [inner, value] : section.values_) set(fmt::format("{}.{}", key, inner), value);
  }

  [[nodiscard]] bool empty() const { return values_.empty(); }
  [[nodiscard]] std::string json() const;
  // The same as the value of an indented flag or key.
  [[nodiscard]] std::string json_value() const;
  [[nodiscard]] std::string yaml() const;

 private:
  std::vector<std::pair<std::string, std::string>> values_;
};

}  // namespace autotune
