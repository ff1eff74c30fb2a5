#include "src/job/model/layer_types_field.h"

#include "src/job/field_kinds.h"
#include "src/job/sections.h"

namespace autotune {
namespace {

// The model's own limits apply once a type has been laid over it.
Field size_override(std::string_view name, std::optional<int>& member, double least) {
  const Range range{least, 1 << 30};
  return {name, [&member, range](const Value& value) { member = value.integer(range); },
          [&member, range](const std::string& key) {
            if (member) check_number(key, *member, range, Zero::is_a_value);
          },
          [&member] { return member ? FieldJson(*member) : FieldJson(); }};
}

Fields layer_type_fields(LayerType& type) {
  return {rare(choice("mixer", type.mixer), type.mixer),
          rare(choice("mlp", type.mlp), type.mlp),
          size_override("heads", type.heads, 1),
          size_override("kv_heads", type.kv_heads, 1),
          size_override("head_dim", type.head_dim, 1),
          size_override("ffn_hidden", type.ffn_hidden, 1),
          size_override("compress_ratio", type.compress_ratio, 0),
          flag("keys_as_values", type.keys_as_values),
          size_override("sliding_window", type.sliding_window, 0),
          size_override("index_top_k", type.index_top_k, 0),
          size_override("index_heads", type.index_heads, 0),
          flag("attention_sinks", type.attention_sinks),
          flag("qk_norm", type.qk_norm)};
}

LayerType read_layer_type(const Value& entry) {
  LayerType type;
  const Fields fields = layer_type_fields(type);
  for (const DocNode& child : entry.node().children) {
    if (!entry.node().is_map() || find_field(fields, child.key) != nullptr) continue;
    std::vector<std::string> known;
    for (const Field& field : fields) known.emplace_back(field.name);
    entry.entry(child).refuse(fmt::format("cannot differ by layer; a type has {}", one_of(known)));
  }
  read_section(entry, fields);
  return type;
}

void check_layer_list(const std::string& key, std::size_t size) {
  if (size <= static_cast<std::size_t>(kMaxLayers)) return;
  throw Error(key, fmt::format("{} has {} entries; list at most {}", key, size, kMaxLayers));
}

}  // namespace

Field layer_types_field(std::vector<LayerType>& member) {
  return {"layer_types",
          [&member](const Value& value) {
            member.clear();
            for (const Value& entry : value.items()) member.push_back(read_layer_type(entry));
          },
          [&member](const std::string& key) {
            check_layer_list(key, member.size());
            for (LayerType& type : member) check_fields(layer_type_fields(type), key);
          },
          [&member] {
            FieldJson list;
            for (LayerType& type : member) {
              FieldJson entry = FieldJson::object();
              for (const Field& field : layer_type_fields(type)) {
                if (FieldJson value = field.write(); !value.is_null())
                  entry[field.name] = std::move(value);
              }
              list.push_back(std::move(entry));
            }
            return list;
          }};
}

Field layer_pattern_field(std::vector<int>& member) {
  return {"layer_pattern",
          [&member](const Value& value) {
            member.clear();
            for (const Value& item : value.items()) member.push_back(item.integer({0, kMaxLayers}));
          },
          [&member](const std::string& key) { check_layer_list(key, member.size()); },
          [&member] { return member.empty() ? FieldJson() : FieldJson(member); }};
}

}  // namespace autotune
