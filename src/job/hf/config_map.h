#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>

#include "autotune/model.h"
#include "src/job/fields.h"
#include "src/text/origins.h"

namespace autotune {

inline constexpr Range kAnyCount{0, 1 << 30};

// One map of a config, and the model that it fills. As in transformers, null is "none".
class Config {
 public:
  Config(DocNode map, Model& model) : map_(std::move(map)), fields_(fields_of(model)) {
    respell_keys(map_);
  }

  void add_defaults(std::string_view yaml) {
    DocNode defaults = parse_yaml(yaml, "transformers' defaults");
    for (DocNode& entry : defaults.children) {
      if (map_.find(entry.key) == nullptr) map_.children.push_back(std::move(entry));
    }
  }

  // For keys that the family ignores, or that its reader takes apart itself.
  void drop(std::initializer_list<std::string_view> keys) {
    for (const std::string_view key : keys)
      std::erase_if(map_.children, [key](const DocNode& entry) { return entry.key == key; });
  }

  // The first of a setting's names that the config has, or else the last.
  [[nodiscard]] std::string_view either(std::initializer_list<std::string_view> keys) const {
    const auto* found =
        std::ranges::find_if(keys, [this](std::string_view key) { return find(key).has_value(); });
    return found == keys.end() ? *std::prev(found) : *found;
  }

  [[nodiscard]] std::optional<Value> find(std::string_view key) const {
    const DocNode* entry = map_.find(key);
    if (entry == nullptr || entry->is_null()) return std::nullopt;
    return Value(*entry, entry->key);
  }

  [[nodiscard]] Value at(std::string_view key) const {
    if (std::optional<Value> value = find(key)) return *value;
    throw error_at(map_.place, "model",
                   fmt::format("{} is missing; use the model's whole config.json", key));
  }

  // The map under a key.
  [[nodiscard]] std::optional<Config> inner(std::string_view key, Model& model) const {
    const std::optional<Value> value = find(key);
    if (!value) return std::nullopt;
    if (!value->node().is_map()) value->refuse("must be an object");
    return Config(value->node(), model);
  }

  [[nodiscard]] bool is_on(std::string_view key) const {
    const std::optional<Value> value = find(key);
    return value && value->boolean();
  }

  [[nodiscard]] int count(std::string_view key, Range range = kAnyCount) const {
    const std::optional<Value> value = find(key);
    return value ? value->integer(range) : 0;
  }

  // Reads a key into the model's field, within that field's limits.
  void require(std::string_view key, std::string_view field) const {
    find_field(fields_, field)->read(at(key));
  }
  void copy(std::string_view key, std::string_view field) const {
    if (find(key)) require(key, field);
  }

  void forbid(std::string_view key, std::string_view feature) const {
    if (is_on(key)) at(key).refuse(fmt::format("is not supported: {} is not modelled", feature));
  }

 private:
  DocNode map_;
  Fields fields_;
};

}  // namespace autotune
