#include <array>

#include "src/job/field_kinds.h"
#include "src/job/model/traced.h"
#include "src/job/sections.h"

namespace autotune {

// NOLINTNEXTLINE(misc-use-anonymous-namespace): templates find it by its argument's namespace
static std::span<const std::string_view> names(TracedSplit /*tag*/) {
  static constexpr auto kNames = words("none", "column", "row", "gathered", "scattered");
  return kNames;
}

namespace {

constexpr int kMaxTracedSide = 1 << 26;
constexpr int kMaxTracedCount = 1 << 16;
constexpr std::size_t kMaxTracedItems = 1024;
constexpr Range kTracedAmount{0, 1e15};

// The keys that differ from a new item's.
template <class Item>
FieldJson changed_keys(Item& item, Fields (*fields_for)(Item&)) {
  Item fresh;
  const Fields usual = fields_for(fresh);
  FieldJson section;
  for (const Field& field : fields_for(item)) {
    FieldJson value = field.write();
    if (value != find_field(usual, field.name)->write()) section[field.name] = std::move(value);
  }
  return section;
}

template <class Item>
Field traced_map(std::string_view name, Item& member, Fields (*fields_for)(Item&)) {
  return {name,
          [&member, fields_for](const Value& value) {
            member = {};
            read_section(value, fields_for(member));
          },
          [&member, fields_for](const std::string& key) { check_fields(fields_for(member), key); },
          [&member, fields_for] { return changed_keys(member, fields_for); }};
}

template <class Item>
Field traced_list(std::string_view name, std::vector<Item>& member, Fields (*fields_for)(Item&)) {
  return {name,
          [&member, fields_for](const Value& value) {
            for (const Value& entry : value.items())
              read_section(entry, fields_for(member.emplace_back()));
          },
          [&member, fields_for](const std::string& key) {
            if (member.size() > kMaxTracedItems) {
              throw Error(key, fmt::format("{} has {} entries, and the limit is {}", key,
                                           member.size(), kMaxTracedItems));
            }
            for (Item& item : member) check_fields(fields_for(item), key);
          },
          [&member, fields_for] {
            FieldJson list;
            for (Item& item : member) list.push_back(changed_keys(item, fields_for));
            return list;
          }};
}

Field growth_field(std::string_view name, Growth& member) {
  return {name,
          [&member](const Value& value) {
            const std::vector<Value> terms = value.items();
            if (terms.size() != 4)
              value.refuse("must be four numbers: fixed, and for each position, token and pair");
            member = {terms[0].number(kTracedAmount), terms[1].number(kTracedAmount),
                      terms[2].number(kTracedAmount), terms[3].number(kTracedAmount)};
          },
          [&member](const std::string& key) {
            for (const double term : {member.fixed, member.position, member.token, member.pair})
              check_number(key, term, kTracedAmount, Zero::is_a_value);
          },
          [&member] {
            return FieldJson::array({member.fixed, member.position, member.token, member.pair});
          }};
}

Fields traced_matrix_fields(TracedMatrix& matrix) {
  return {text("name", matrix.name),
          required("inputs", matrix.inputs, kMaxTracedSide),
          required("outputs", matrix.outputs, kMaxTracedSide),
          required("count", matrix.count, kMaxTracedCount),
          number("rows", matrix.rows, {0, 1e6}),
          flag("bias", matrix.bias),
          flag("routed", matrix.routed),
          flag("bare", matrix.bare),
          flag("spared", matrix.spared),
          count("input", matrix.input, kMaxTracedCount),
          choice("split", matrix.split)};
}

Fields traced_attention_fields(TracedAttention& call) {
  return {required("heads", call.heads, kMaxTracedCount),
          required("kv_heads", call.kv_heads, kMaxTracedCount),
          required("qk_dim", call.qk_dim, kMaxTracedCount),
          required("v_dim", call.v_dim, kMaxTracedCount),
          count("window", call.window, kMaxRequestTokens),
          flag("masked", call.masked),
          flag("capped", call.capped),
          flag("dropout", call.dropout),
          flag("split", call.split)};
}

Fields traced_work_fields(TracedWork& work) {
  return {growth_field("kept", work.kept),
          growth_field("kept_frozen", work.kept_frozen),
          growth_field("kept_autocast", work.kept_autocast),
          growth_field("forward_peak", work.forward_peak),
          growth_field("backward_peak", work.backward_peak),
          growth_field("forward_traffic", work.forward_traffic),
          growth_field("backward_traffic", work.backward_traffic),
          growth_field("products", work.products)};
}

Fields traced_block_fields(TracedBlock& block) {
  return {traced_list("matrices", block.matrices, traced_matrix_fields),
          traced_list("attention", block.attention, traced_attention_fields),
          number("parameters", block.parameters, kTracedAmount),
          number("kernels", block.kernels, {0, 1e7}),
          number("loop_kernels", block.loop_kernels, {0, 1e7}),
          flag("fp32_products", block.fp32_products),
          traced_map("work", block.work, traced_work_fields),
          traced_map("split", block.split, traced_work_fields)};
}

// complete_traced checks them against the kinds.
Field traced_layers(std::vector<int>& member) {
  return {"layers",
          [&member](const Value& value) {
            for (const Value& item : value.items())
              member.push_back(item.integer({0, kMaxTracedItems - 1}));
          },
          [&member](const std::string& key) {
            if (member.empty()) throw Error(key, key + " is missing; list each layer's kind");
          },
          [&member] { return FieldJson(member); }};
}

Fields traced_fields(Traced& traced) {
  return {text("source", traced.source),
          required("hidden", traced.hidden, kMaxTracedSide),
          required("stream", traced.stream, kMaxTracedSide),
          flag("sdpa", traced.sdpa),
          flag("flash", traced.flash),
          flag("recomputes", traced.recomputes),
          traced_map("table", traced.table, traced_matrix_fields),
          traced_map("output", traced.output, traced_matrix_fields),
          traced_map("before", traced.before, traced_block_fields),
          traced_map("after", traced.after, traced_block_fields),
          traced_map("logits", traced.logits, traced_block_fields),
          traced_list("kinds", traced.kinds, traced_block_fields),
          traced_layers(traced.layers)};
}

}  // namespace

Field traced_field(Traced& member) {
  return {"traced",
          [&member](const Value& value) {
            member = {};
            read_section(value, traced_fields(member));
            if (member.empty()) value.refuse("has no layers; `autotune import` writes this key");
          },
          [&member](const std::string& key) {
            if (member != Traced{}) check_fields(traced_fields(member), key);
          },
          [&member] { return member.empty() ? FieldJson() : changed_keys(member, traced_fields); }};
}

}  // namespace autotune
