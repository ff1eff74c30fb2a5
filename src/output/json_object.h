#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "src/job/fields.h"

namespace autotune {

// {type: {field: its type}} for every object in a result, as Python writes types. The build makes
// the package's records from it.
nlohmann::ordered_json result_types();

// One object of a result's JSON, whose fields' types follow from their values'.
class JsonObject {
 public:
  using Json = nlohmann::ordered_json;

  JsonObject(std::string_view type, Json* types) : type_(type), types_(types) {}

  JsonObject& put(std::string_view name, const auto& value) {
    return set(name, json_of(value), types_ == nullptr ? "" : type_of(value));
  }
  JsonObject& put_each(std::string_view name, const auto& items, auto write) {
    Json list = Json::array();
    for (const auto& item : items) list.push_back(write(item).take());
    return set(name, std::move(list),
               types_ == nullptr ? "" : "list[" + type_of(write(items.at(0))) + ']');
  }
  // A section of a completed job.
  JsonObject& put(const Fields& fields) {
    for (const Field& field : fields) {
      Json value = field.show ? field.show() : field.write();
      if (value.is_null() && !field.optional) value = 0;
      set(field.name, std::move(value),
          std::string(field.type) + (field.optional ? " | None" : ""));
    }
    return *this;
  }

  Json take() { return std::move(json_); }

 private:
  JsonObject& set(std::string_view name, Json value, const std::string& type) {
    json_[name] = std::move(value);
    if (types_ != nullptr) (*types_)[type_].emplace(name, type);
    return *this;
  }

  template <class Value>
  static Json json_of(const Value& value) {
    if constexpr (std::is_same_v<Value, JsonObject>) {
      return value.json_;
    } else if constexpr (requires { value.has_value(); }) {
      return value ? json_of(*value) : Json();
    } else if constexpr (std::is_enum_v<Value>) {
      return name_of(value);
    } else {
      return value;
    }
  }

  template <class Value>
  static std::string type_of(const Value& value) {
    if constexpr (std::is_same_v<Value, JsonObject>) {
      return std::string(value.type_);
    } else if constexpr (requires { value.has_value(); }) {
      return type_of(typename Value::value_type{}) + " | None";
    } else if constexpr (std::is_same_v<Value, std::array<double, 2>>) {
      return "tuple[float, float]";
    } else if constexpr (std::is_arithmetic_v<Value>) {
      return std::is_same_v<Value, bool> ? "bool" : std::is_integral_v<Value> ? "int" : "float";
    } else if constexpr (std::is_enum_v<Value> || std::is_convertible_v<Value, std::string_view>) {
      return "str";
    } else {
      return "list[" + type_of(typename Value::value_type{}) + ']';
    }
  }

  std::string_view type_;
  Json* types_;
  Json json_;
};

}  // namespace autotune
