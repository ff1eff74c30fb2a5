#include "src/text/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr double kKibi = 1024;
constexpr double kMebi = kKibi * kKibi;
constexpr double kMostBytes = 1e15;

struct Unit {
  std::string_view name;
  double size;
};

constexpr std::array kCountUnits{Unit{"", 1}, Unit{"k", kKibi}, Unit{"m", kMebi}};
constexpr std::array kLargeUnits{Unit{"", 1},    Unit{"k", 1e3}, Unit{"m", 1e6},
                                 Unit{"b", 1e9}, Unit{"g", 1e9}, Unit{"t", 1e12}};
constexpr std::array kByteUnits{
    Unit{"b", 1},       Unit{"kb", 1e3},           Unit{"mb", 1e6},
    Unit{"gb", 1e9},    Unit{"tb", 1e12},          Unit{"kib", kKibi},
    Unit{"mib", kMebi}, Unit{"gib", 1024 * kMebi}, Unit{"tib", 1024 * 1024 * kMebi}};

// What PyTorch, Megatron and transformers call the same things, folded.
constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"bfloat16", "bf16"},
    {"float16", "fp16"},
    {"float32", "fp32"},
    {"rmsnorm", "rms"},
    {"layernorm", "layer"},
    {"rope", "rotary"},
    {"megatronlm", "megatron"},
    {"flashattention2", "flash2"},
    {"flashattention3", "flash3"},
    {"p2p", "ring"},
    {"a2a", "alltoall"},
    {"false", "none"},
    {"no", "none"},
    {"off", "none"},
});

struct TypedQuantity {
  double number = 0;
  std::string digits;  // as typed, without separators of thousands
  std::string unit;    // in lower case
};

// Drops the separators of "1,048,576" or "1 048 576", and every underscore between digits. A comma
// in any other position may be a decimal mark, and stays.
std::string without_separators(std::string_view text) {
  const auto digit_at = [&](std::size_t i) { return i < text.size() && is_digit(text[i]); };
  std::string digits;
  std::size_t run = 0;
  bool leading = true;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool before_three =
        digit_at(i + 1) && digit_at(i + 2) && digit_at(i + 3) && !digit_at(i + 4);
    const bool thousands = (c == ',' || c == ' ') && leading && run <= 3 && before_three;
    const bool dropped = run > 0 && (thousands || (c == '_' && digit_at(i + 1)));
    if (!dropped) digits += c;
    run = is_digit(c) ? run + 1 : 0;
    leading = leading && c != '.';
  }
  return digits;
}

TypedQuantity quantity_of(const Value& value, std::string_view expected) {
  if (!value.node().is_scalar()) value.refuse(fmt::format("must be {}", expected));
  std::string_view typed = trimmed(value.node().text);
  if (typed.starts_with('+')) typed.remove_prefix(1);
  const std::string text = without_separators(typed);

  TypedQuantity quantity;
  const auto [end, status] =
      std::from_chars(text.data(), text.data() + text.size(), quantity.number);
  if (status == std::errc::result_out_of_range) {
    quantity.number = std::numeric_limits<double>::infinity();
  } else if (status != std::errc() || !std::isfinite(quantity.number)) {
    value.refuse(fmt::format("is not {}", expected));
  }
  quantity.digits = text.substr(0, static_cast<std::size_t>(end - text.data()));
  quantity.unit = lower_case(trimmed(std::string_view(text).substr(quantity.digits.size())));

  if (quantity.unit.starts_with(',')) {
    value.refuse("has a comma that does not mark thousands; write a fraction with a point");
  }
  if (text.size() > 1 && text[0] == '0' && is_digit(text[1])) {
    value.refuse("starts with a zero, which may mean octal or a number cut at a comma; remove it");
  }
  return quantity;
}

const Unit* find_unit(std::span<const Unit> units, std::string_view name) {
  const auto unit =
      std::find_if(units.begin(), units.end(), [&](const Unit& each) { return each.name == name; });
  return unit == units.end() ? nullptr : &*unit;
}

double within(const Value& value, double number, Range range) {
  if (!range.holds(number)) value.refuse(range.advice());
  return number;
}

}  // namespace

std::string Range::advice() const {
  return fmt::format("is out of range; use {} to {}", least, most);
}

Value Value::entry(const DocNode& child) const {
  return {child, key_.empty() ? child.key : key_ + '.' + child.key};
}

std::vector<Value> Value::items() const {
  if (!node_->is_list()) return {*this};
  std::vector<Value> values;
  values.reserve(node_->children.size());
  for (const DocNode& child : node_->children) values.emplace_back(child, key_);
  return values;
}

std::string Value::text() const {
  if (!node_->is_scalar()) refuse("must be a single word or text");
  const std::string_view content = trimmed(node_->text);
  if (std::any_of(content.begin(), content.end(), [](unsigned char c) { return c < ' '; })) {
    refuse("has a control character; type it again, on one line");
  }
  if (!is_utf8(content)) refuse("is not UTF-8; save the file as UTF-8");
  return std::string(content);
}

bool Value::boolean() const {
  const std::string typed = node_->is_scalar() ? lower_case(trimmed(node_->text)) : "";
  for (const std::string_view yes : {"true", "yes", "on", "y", "1"}) {
    if (typed == yes) return true;
  }
  for (const std::string_view no : {"false", "no", "off", "n", "0"}) {
    if (typed == no) return false;
  }
  refuse("must be true or false");
}

int Value::integer(Range range) const {
  const TypedQuantity quantity = quantity_of(*this, "a whole number");
  const Unit* unit = find_unit(kCountUnits, quantity.unit);
  if (unit == nullptr) refuse("is not a whole number");
  const std::size_t point = quantity.digits.find('.');
  if (point != std::string::npos && quantity.digits.size() == point + 4 &&
      quantity.digits.find_first_of("eE") == std::string::npos) {
    refuse("may be a fraction or thousands; write the number without a point");
  }
  const double count = within(*this, quantity.number * unit->size, range);
  if (count != std::floor(count)) refuse("is not a whole number");
  return static_cast<int>(count);
}

double Value::number(Range range) const {
  const TypedQuantity quantity = quantity_of(*this, "a number");
  if (!quantity.unit.empty()) refuse("is not a plain number; write it without a unit");
  return within(*this, quantity.number, range);
}

double Value::large_count(Range range) const {
  const TypedQuantity quantity = quantity_of(*this, "a count such as 15T, 300B or 1.5e12");
  const Unit* unit = find_unit(kLargeUnits, quantity.unit);
  if (unit == nullptr) refuse("has an unknown suffix; use k, M, B or T");
  return within(*this, quantity.number * unit->size, range);
}

Bytes Value::bytes() const {
  const TypedQuantity quantity = quantity_of(*this, "a size such as 4GiB");
  const bool plain_bytes = quantity.unit.empty() && quantity.number >= kMebi;
  const Unit* unit = find_unit(kByteUnits, plain_bytes ? "b" : quantity.unit);
  if (unit == nullptr) refuse("needs a unit of size: GiB, GB, MiB or MB");
  const double size = quantity.number * unit->size;
  if (!Range{0, kMostBytes}.holds(size)) refuse("is out of range; use 0 to 1000TB");
  return std::llround(size);
}

Bytes Value::bytes_or_share(Bytes whole) const {
  const TypedQuantity quantity = quantity_of(*this, "a size such as 4GiB or a share such as 5%");
  const bool percent = quantity.unit == "%";
  if (!percent && !(quantity.unit.empty() && quantity.number < kMebi)) return bytes();
  const double share = percent ? quantity.number / 100 : quantity.number;
  if (share < 0 || share >= 1) {
    refuse("is not a share from 0% to under 100%; write a share as 5% and a size as 4GiB");
  }
  return std::llround(share * static_cast<double>(whole));
}

std::size_t Value::word(std::span<const std::string_view> words) const {
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (is(words[i])) return i;
  }
  refuse(fmt::format("is not known; use {}", one_of({words.begin(), words.end()})));
}

bool Value::is(std::string_view word) const {
  if (!node_->is_scalar()) return false;
  const std::string typed = folded(node_->text);
  const std::string wanted = folded(word);
  return typed == wanted || std::any_of(kSynonyms.begin(), kSynonyms.end(), [&](const auto& pair) {
           return pair.first == typed && pair.second == wanted;
         });
}

void Value::refuse(std::string_view complaint) const {
  std::string written = shown(node_->text);
  if (node_->is_list()) written = node_->children.empty() ? "[]" : "[...]";
  if (node_->is_map()) written = "{...}";
  if (node_->is_null()) written = "null";
  throw error_at(node_->place, key_, fmt::format("{} = {} {}", key_, written, complaint));
}

}  // namespace autotune
