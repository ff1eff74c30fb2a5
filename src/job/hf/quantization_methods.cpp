#include "src/job/hf/quantization_methods.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "model/layers/quantization.h"
#include "src/text/text.h"

namespace autotune {
namespace {

using Stored = WeightPrecision;

constexpr double kHalfScale = 16;  // bits
constexpr double kFloatScale = 32;
constexpr double kByteScale = 8;
constexpr Range kGroupSize{-1, 1 << 20};  // -1: a whole row
constexpr WeightFormat kMxfp8{Stored::fp8, Stored::fp8, 32, 1, kByteScale};

std::optional<Value> setting(const Value& map, std::string_view key) {
  if (!map.node().is_map()) map.refuse("must be an object");
  const DocNode* entry = map.node().find(key);
  if (entry == nullptr || entry->is_null()) return std::nullopt;
  return map.entry(*entry);
}

Value needed_setting(const Value& map, std::string_view key) {
  if (const std::optional<Value> value = setting(map, key)) return *value;
  map.refuse(fmt::format("lacks {}; use the checkpoint's whole config", key));
}

bool is_set(const Value& map, std::string_view key, bool usual = false) {
  const std::optional<Value> value = setting(map, key);
  return value ? value->boolean() : usual;
}

int group_size(const Value& map, int usual) {
  const std::optional<Value> size = setting(map, "group_size");
  return size ? std::max(0, size->integer(kGroupSize)) : usual;
}

Stored integers_of(const Value& bits) {
  if (!bits.is("4") && !bits.is("8")) bits.refuse("is not supported; integers have 4 or 8 bits");
  return bits.is("4") ? Stored::int4 : Stored::int8;
}

void read_blocks(const Value& sizes, WeightFormat& format) {
  const std::vector<Value> both = sizes.items();
  if (both.size() != 2) sizes.refuse("must be two sizes, as in [128, 128]");
  format.group_outputs = both[0].integer({1, kGroupSize.most});
  format.group = both[1].integer({1, kGroupSize.most});
  format.scale_bits = kFloatScale;
}

// A 16-bit scale for each group, and perhaps a zero point as wide as a weight.
WeightFormat grouped_integers(Stored precision, int group, bool zero_point) {
  const double zero_bits = !zero_point ? 0 : precision == Stored::int4 ? 4 : 8;
  return {.precision = precision, .group = group, .scale_bits = kHalfScale + zero_bits};
}

void read_fp8(const Value& settings, QuantizationRules& rules) {
  rules.rest = usual_format(Stored::fp8);
  if (const auto sizes = setting(settings, "weight_block_size")) read_blocks(*sizes, rules.rest);
}

void read_fbgemm_fp8(const Value& /*settings*/, QuantizationRules& rules) {
  rules.rest = {.precision = Stored::fp8, .activations = Stored::fp8, .scale_bits = kFloatScale};
}

void read_mxfp8(const Value& /*settings*/, QuantizationRules& rules) { rules.rest = kMxfp8; }

void read_mxfp4(const Value& /*settings*/, QuantizationRules& rules) {
  rules.rest = usual_format(Stored::mxfp4);
  rules.only_experts = true;
}

// An entry of its list matches any part of a name. One that ends in "gate" means the router, and
// not gate_proj.
void read_awq(const Value& settings, QuantizationRules& rules) {
  const Value bits = needed_setting(settings, setting(settings, "w_bit") ? "w_bit" : "bits");
  const std::optional<Value> group = setting(settings, "q_group_size");
  rules.rest =
      grouped_integers(integers_of(bits),
                       group ? std::max(0, group->integer(kGroupSize)) : group_size(settings, 128),
                       is_set(settings, "zero_point", true));
  const std::optional<Value> skipped = setting(settings, "modules_to_not_convert");
  if (!skipped) return;
  for (const Value& entry : skipped->items()) {
    const std::string part = entry.text();
    if (!part.ends_with("gate") && part.find('.') == std::string::npos)
      rules.skipped.add('*' + part + '*', entry);
  }
}

WeightFormat gptq_format(const Value& settings, const Value& own) {
  const Value bits = needed_setting(setting(own, "bits") ? own : settings, "bits");
  return grouped_integers(integers_of(bits), group_size(own, group_size(settings, 128)),
                          !is_set(own, "sym", is_set(settings, "sym", true)));
}

// The order means nothing where a whole row shares one scale.
bool reorders_groups(const Value& settings, const Value& own) {
  return is_set(own, "desc_act", is_set(settings, "desc_act")) &&
         gptq_format(settings, own).group > 0;
}

// The keys of a config that stands inside a job have had their hyphens respelled.
std::string with_hyphens(std::string key) {
  for (std::size_t at = 0; at + 1 < key.size(); ++at) {
    if (key[at] == '_' && (at == 0 || (is_digit(key[at - 1]) && is_digit(key[at + 1]))))
      key[at] = '-';
  }
  return key;
}

// `dynamic` maps expressions to other settings, or with "-:" to none.
void read_gptq(const Value& settings, QuantizationRules& rules) {
  const Value dynamic = setting(settings, "dynamic").value_or(settings);
  if (&dynamic.node() != &settings.node()) {
    for (const DocNode& entry : dynamic.node().children) {
      const std::string key = with_hyphens(entry.key);
      const bool skips = key.starts_with("-:");
      QuantizationRule& rule = rules.named.emplace_back();
      if (!skips) {
        rule.format = gptq_format(settings, dynamic.entry(entry));
        rules.act_order |= reorders_groups(settings, dynamic.entry(entry));
      }
      rule.modules.add("re:" + key.substr(skips || key.starts_with("+:") ? 2 : 0), dynamic);
    }
  }
  rules.with_head = is_set(settings, "lm_head");
  rules.act_order |= reorders_groups(settings, settings);
  const WeightFormat format = gptq_format(settings, settings);
  if (const std::optional<Value> only = setting(settings, "modules_in_block_to_quantize")) {
    rules.named.emplace_back(QuantizationRule{format}).modules.add_all(*only);
  } else {
    rules.rest = format;
  }
}

// 4-bit blocks of 64 have an fp32 scale. Quantized again, it is a byte, with an fp32 one for 256.
void read_bitsandbytes(const Value& settings, QuantizationRules& rules) {
  if (is_set(settings, "load_in_8bit")) {
    rules.rest = {.precision = Stored::int8, .scale_bits = kFloatScale};
    return;
  }
  if (!is_set(settings, "load_in_4bit"))
    settings.refuse("sets neither load_in_4bit nor load_in_8bit");
  const bool twice = is_set(settings, "bnb_4bit_use_double_quant");
  rules.rest = {.precision = Stored::int4,
                .group = 64,
                .scale_bits = twice ? kByteScale + kFloatScale / 256 : kFloatScale};
}

// `numbers` is compressed-tensors' description of weights or activations.
Stored precision_of_numbers(const Value& numbers) {
  const Value bits = needed_setting(numbers, "num_bits");
  if (bits.is("16")) return Stored::bf16;
  const std::optional<Value> type = setting(numbers, "type");
  if (!type || type->word(words("int", "float")) == 0) return integers_of(bits);
  if (bits.is("8")) return Stored::fp8;
  if (!bits.is("4")) bits.refuse("is not supported; floats have 4 or 8 bits");
  return group_size(numbers, 16) == 32 ? Stored::mxfp4 : Stored::nvfp4;
}

WeightFormat format_of_config_group(const Value& group) {
  const std::optional<Value> weights = setting(group, "weights");
  if (!weights) return {};
  const Stored precision = precision_of_numbers(*weights);
  WeightFormat format = usual_format(precision);
  const std::optional<Value> strategy = setting(*weights, "strategy");
  const int size = group_size(*weights, 0);
  if (precision == Stored::int4 || precision == Stored::int8) {
    format = grouped_integers(precision, size, !is_set(*weights, "symmetric", true));
  } else if (precision == Stored::fp8 && size > 0) {
    format.group = size;
    format.scale_bits = size == kMxfp8.group ? kByteScale : kFloatScale;
  } else if (precision == Stored::fp8 && strategy && strategy->is("channel")) {
    format.scale_bits = kFloatScale;
  }
  if (strategy && strategy->is("block"))
    read_blocks(needed_setting(*weights, "block_structure"), format);
  const std::optional<Value> inputs = setting(group, "input_activations");
  format.activations = inputs ? precision_of_numbers(*inputs) : Stored::bf16;
  return format;
}

// A target is a module, or a class of them.
void read_compressed_tensors(const Value& settings, QuantizationRules& rules) {
  if (const std::optional<Value> sparsity = setting(settings, "sparsity_config")) {
    const std::optional<Value> format = setting(*sparsity, "format");
    if (format && !format->is("dense"))
      format->refuse("is not supported: sparsity is not modelled");
  }
  const std::optional<Value> groups = setting(settings, "config_groups");
  if (!groups) return;
  for (const DocNode& entry : groups->node().children) {
    const Value group = groups->entry(entry);
    QuantizationRule rule{format_of_config_group(group)};
    for (const Value& target : needed_setting(group, "targets").items()) {
      if (target.text() == "Linear") {
        rules.rest = rule.format;
        rules.with_head = true;
      } else {
        rule.modules.add(target.text(), target);
      }
    }
    rules.named.push_back(std::move(rule));
  }
}

constexpr auto kModelOptAlgorithms = std::to_array<std::pair<std::string_view, WeightFormat>>({
    {"FP8", {Stored::fp8, Stored::fp8}},
    {"FP8_PER_CHANNEL_PER_TOKEN", {Stored::fp8, Stored::fp8, 0, 1, kFloatScale}},
    {"FP8_PB_WO", {Stored::fp8, Stored::fp8, 128, 128, kFloatScale}},
    {"W8A16_FP8", {Stored::fp8}},
    {"MXFP8", kMxfp8},
    {"NVFP4", {Stored::nvfp4, Stored::nvfp4, 16, 1, kByteScale}},
    {"NVFP4_AWQ", {Stored::nvfp4, Stored::nvfp4, 16, 1, kByteScale}},
    {"W4A16_NVFP4", {Stored::nvfp4, Stored::bf16, 16, 1, kByteScale}},
    {"W4A8_NVFP4_FP8", {Stored::nvfp4, Stored::fp8, 32, 1, kByteScale}},
    {"MXFP4", {Stored::mxfp4, Stored::mxfp4, 32, 1, kByteScale}},
    {"W4A8_MXFP4_FP8", {Stored::mxfp4, Stored::fp8, 32, 1, kByteScale}},
    {"W4A16_AWQ", {Stored::int4, Stored::bf16, 128, 1, kHalfScale}},
    {"W4A8_AWQ", {Stored::int4, Stored::fp8, 128, 1, kHalfScale}},
    {"W8A16", {Stored::int8, Stored::bf16, 0, 1, kHalfScale}},
    {"W8A8_SQ_PER_CHANNEL", {Stored::int8, Stored::int8, 0, 1, kFloatScale}},
});

WeightFormat modelopt_format(const Value& settings) {
  const Value algorithm = needed_setting(settings, "quant_algo");
  std::vector<std::string> known;
  for (auto [name, format] : kModelOptAlgorithms) {
    if (lower_case(algorithm.text()) == lower_case(name)) {
      if (format.group > 0 && format.group_outputs == 1)
        format.group = group_size(settings, format.group);
      return format;
    }
    known.emplace_back(name);
  }
  algorithm.refuse(fmt::format("is not supported; autotune reads {}", one_of(known)));
}

void read_modelopt(const Value& settings, QuantizationRules& rules) {
  const std::optional<Value> algorithm = setting(settings, "quant_algo");
  if (!algorithm) return;  // only the cache is quantized
  if (lower_case(algorithm->text()) != "mixed_precision") {
    rules.rest = modelopt_format(settings);
    return;
  }
  const Value layers = needed_setting(settings, "quantized_layers");
  for (const DocNode& entry : layers.node().children) {
    const WeightFormat format = modelopt_format(layers.entry(entry));
    const auto same = std::ranges::find(rules.named, format, &QuantizationRule::format);
    (same == rules.named.end() ? rules.named.emplace_back(QuantizationRule{format}) : *same)
        .modules.add(entry.key, layers);
  }
}

struct QuantizationMethod {
  std::string_view name;
  void (*read)(const Value& settings, QuantizationRules& rules);
};

constexpr auto kQuantizationMethods = std::to_array<QuantizationMethod>({
    {"awq", read_awq},
    {"bitsandbytes", read_bitsandbytes},
    {"compressed-tensors", read_compressed_tensors},
    {"fbgemm_fp8", read_fbgemm_fp8},
    {"fp8", read_fp8},
    {"gptq", read_gptq},
    {"modelopt", read_modelopt},
    {"mxfp4", read_mxfp4},
    {"mxfp8", read_mxfp8},
});

// ModelOpt and early bitsandbytes write no quant_method.
std::string method_of(const Value& settings) {
  if (settings.node().find("quant_algo") != nullptr) return "modelopt";
  if (const std::optional<Value> method = setting(settings, "quant_method"))
    return shown(lower_case(method->text()));
  if (setting(settings, "load_in_4bit") || setting(settings, "load_in_8bit")) return "bitsandbytes";
  settings.refuse("lacks quant_method; use the checkpoint's whole config");
}

KvPrecision cache_of(const Value& settings) {
  for (const std::string_view key : {"kv_cache_scheme", "kv_cache_quant_algo"}) {
    const std::optional<Value> cache = setting(settings, key);
    if (!cache || (cache->node().is_scalar() && cache->is("none"))) continue;
    if (cache->node().is_map() ? precision_of_numbers(*cache) != Stored::fp8 : !cache->is("fp8"))
      cache->refuse("is not supported; the only cache that is read from a checkpoint is fp8");
    return KvPrecision::fp8;
  }
  return KvPrecision::automatic;
}

}  // namespace

QuantizationRules read_quantization_rules(const DocNode& settings, std::string& method) {
  const Value whole(settings, "quantization_config");
  const std::optional<Value> inner = setting(whole, "quantization");  // as in hf_quant_config.json
  const Value own = inner ? Value(inner->node(), "quantization") : whole;
  method = method_of(own);
  const auto* known = std::ranges::find(kQuantizationMethods, method, &QuantizationMethod::name);
  if (known == kQuantizationMethods.end()) {
    std::vector<std::string> listed;
    for (const QuantizationMethod& each : kQuantizationMethods) listed.emplace_back(each.name);
    needed_setting(own, "quant_method")
        .refuse(fmt::format("is not supported; autotune reads {}", one_of(listed)));
  }

  QuantizationRules rules;
  known->read(own, rules);
  rules.cache = cache_of(own);
  if (const auto dtype = setting(own, "expert_dtype")) read_expert_dtype(*dtype, rules);
  // What ModelOpt has left alone in an fp8 checkpoint is still in fp8.
  const std::optional<Value> earlier = setting(own, "quant_method");
  const bool requantized =
      method == "modelopt" && earlier && earlier->is("fp8") && !rules.named.empty();
  if (requantized) read_fp8(own, rules);
  for (const std::string_view key : {"modules_to_not_convert", "ignored_layers", "ignore",
                                     "exclude_modules", "llm_int8_skip_modules"}) {
    if (requantized && (key == "ignore" || key == "exclude_modules")) continue;
    if (const std::optional<Value> list = setting(own, key)) rules.skipped.add_all(*list);
  }
  return rules;
}

void read_expert_dtype(const Value& dtype, QuantizationRules& rules) {
  if (dtype.word(words("fp8", "fp4")) == 0) return;
  rules.experts = usual_format(Stored::mxfp4);
  rules.experts->activations = Stored::fp8;
}

}  // namespace autotune
