#include "src/job/model/quantization_field.h"

#include "model/layers/quantization.h"
#include "src/job/field_kinds.h"
#include "src/job/sections.h"

namespace autotune {
namespace {

constexpr int kMaxGroup = 1 << 20;

// A list whose order means nothing, and that is left out when it is empty.
template <class Item, class Read, class Check>
Field item_list(std::string_view name, std::vector<Item>& member, Read read, Check check) {
  return {name,
          [&member, read](const Value& value) {
            member.clear();
            for (const Value& item : value.items()) member.push_back(read(item));
            if (member.empty()) value.refuse("names nothing; list a value, or remove the key");
          },
          [&member, check](const std::string& key) {
            for (const Item& item : member) check(key, item);
          },
          [&member] {
            FieldJson list;
            for (const Item& item : member) list.push_back(json_of(item));
            return list;
          }};
}

Fields weights_fields(QuantizedWeights& weights) {
  constexpr Range kLayer{0, kMaxLayers - 1};
  WeightFormat& format = weights.format;
  return {
      choice("precision", format.precision),
      choice("activations", format.activations),
      count("group", format.group, kMaxGroup),
      required("group_outputs", format.group_outputs, kMaxGroup),
      number("scale_bits", format.scale_bits, {0, 128}),
      item_list(
          "matrices", weights.matrices, [](const Value& item) { return item.choice<Matrix>(); },
          check_choice<Matrix>),
      item_list(
          "layers", weights.layers, [kLayer](const Value& item) { return item.integer(kLayer); },
          [kLayer](const std::string& key, int layer) {
            check_number(key, layer, kLayer, Zero::is_a_value);
          }),
  };
}

FieldJson written_fields(const Fields& fields) {
  FieldJson section = FieldJson::object();
  for (const Field& field : fields) {
    FieldJson value = field.write();
    if (!value.is_null() && value != FieldJson("")) section[field.name] = std::move(value);
  }
  return section;
}

// What an entry leaves out is as its precision usually has it.
QuantizedWeights read_weights(const Value& entry) {
  QuantizedWeights weights;
  read_section(entry, weights_fields(weights));
  weights.format = usual_format(weights.format.precision);
  read_section(entry, weights_fields(weights));
  return weights;
}

Field weights_list(std::vector<QuantizedWeights>& member) {
  return {"weights",
          [&member](const Value& value) {
            member.clear();
            for (const Value& entry : value.items()) member.push_back(read_weights(entry));
          },
          [&member](const std::string& key) {
            for (QuantizedWeights& weights : member) {
              check_fields(weights_fields(weights), key);
              if (is_quantized(weights.format.precision)) continue;
              throw Error(key, key + " needs a precision of fp8, int8, int4, mxfp4 or nvfp4");
            }
          },
          [&member] {
            FieldJson list;
            for (QuantizedWeights& weights : member)
              list.push_back(written_fields(weights_fields(weights)));
            return list;
          }};
}

Fields quantization_fields(Quantization& quantization) {
  return {text("method", quantization.method), weights_list(quantization.weights),
          choice("cache", quantization.cache), flag("act_order", quantization.act_order),
          text("unread", quantization.unread)};
}

}  // namespace

Field quantization_field(Quantization& member) {
  return {"quantization",
          [&member](const Value& value) {
            if (value.node().is_scalar() && !value.is("none")) {
              value.refuse(
                  "must be none, or a map with weights; to serve the model in another precision, "
                  "set serving.weight_precision");
            }
            if (value.node().is_scalar() || value.node().find("weights") != nullptr) member = {};
            if (!value.node().is_scalar()) read_section(value, quantization_fields(member));
          },
          [&member](const std::string& key) {
            if (member != Quantization{}) check_fields(quantization_fields(member), key);
          },
          [&member] {
            return member == Quantization{} ? FieldJson()
                                            : written_fields(quantization_fields(member));
          }};
}

}  // namespace autotune
