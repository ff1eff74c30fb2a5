#include "src/job/sections.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// Names from Megatron and transformers that no spelling distance would lead to ours.
constexpr auto kForeignKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"tensor_parallel", "layout.tp"},
    {"tensor_model_parallel_size", "layout.tp"},
    {"pipeline_parallel", "layout.pp"},
    {"pipeline_model_parallel_size", "layout.pp"},
    {"data_parallel", "layout.dp"},
    {"context_parallel", "layout.cp"},
    {"expert_parallel", "layout.ep"},
    {"expert_model_parallel_size", "layout.ep"},
    {"virtual_pipeline", "layout.vpp"},
    {"rank", "training.lora.rank"},
    {"mbs", "layout.micro_batch"},
    {"gbs", "training.global_batch"},
    {"batch_size", "training.global_batch"},
    {"sequence_length", "training.seq_len"},
    {"dtype", "training.precision"},
    {"gpu_memory_utilization", "serving.memory_fraction"},
    {"mem_fraction_static", "serving.memory_fraction"},
    {"max_num_seqs", "serving.max_batch"},
    {"max_num_batched_tokens", "serving.max_prefill_tokens"},
    {"kv_cache_dtype", "serving.kv_precision"},
    {"quantization", "serving.weight_precision"},
    {"replicas", "layout.dp"},
    {"world_size", "cluster.gpus"},
    {"nodes", "cluster.gpus"},
    {"num_hidden_layers", "model.layers"},
    {"num_attention_heads", "model.heads"},
    {"num_key_value_heads", "model.kv_heads"},
    {"num_query_groups", "model.kv_heads"},
    {"intermediate_size", "model.ffn_hidden"},
    {"num_experts_per_tok", "model.top_k"},
});

// The full name of the key most like `typed`; empty if none is near. Of equals, the one in
// `section` wins.
std::string nearest_key(std::string_view typed, std::string_view section, const Fields& own) {
  std::vector<std::string> spellings;
  std::vector<std::string> keys;
  const auto add = [&](std::string_view spelling, std::string_view key) {
    const bool here = key.substr(0, key.rfind('.') + 1) == std::string(section) + '.';
    spellings.emplace(here ? spellings.begin() : spellings.end(), spelling);
    keys.emplace(here ? keys.begin() : keys.end(), key);
  };
  const auto add_section = [&](std::string_view name, const Fields& fields) {
    for (const Field& field : fields) add(field.name, fmt::format("{}.{}", name, field.name));
  };

  for (const std::string_view key :
       {"format", "model", "cluster", "training", "serving", "rl", "layout", "current"}) {
    add(key, key);
  }
  Job job;
  add("base", "model.base");
  add_section("model", fields_of(job.model));
  add("gpu", "cluster.gpu");
  add_section("cluster", fields_of(job.cluster));
  for (const JobKind kind : kJobKinds) add_section(name_of(kind), fields_of(job, kind));
  add_section("layout", fields_of(job.layout));
  add_section(section, own);
  add("base", "cluster.gpu.base");
  add_section("cluster.gpu", fields_of(job.cluster.gpu));
  for (const auto& [foreign, key] : kForeignKeys) add(foreign, key);
  const auto found = close_match(typed.substr(typed.rfind('.') + 1), spellings);
  return found ? keys[*found] : "";
}

std::string known_keys(const Value& section, const Fields& fields) {
  constexpr std::size_t kMostListed = 20;
  if (fields.empty() || fields.size() > kMostListed) return "docs/job-file.md lists the keys";
  std::vector<std::string> names;
  for (const Field& field : fields) names.emplace_back(field.name);
  return fmt::format("{} takes {}", section.key(), one_of(names));
}

std::string advice(const Value& section, const DocNode& entry, const Fields& fields) {
  if (entry.key.find_first_of(":=") != std::string::npos) {
    return "write key: value, with a space after the colon";
  }
  const bool after_a_value = &entry != &section.node().children.front();
  const bool is_module = std::count(kModuleNames.begin(), kModuleNames.end(), entry.key) > 0;
  const bool is_fragment = entry.key.find_first_of("0123456789|") != std::string::npos;
  if (entry.is_null() && after_a_value && (is_module || is_fragment)) {
    return "inside braces a comma ends a value, so put a value that has one in quotes";
  }
  const std::string key =
      nearest_key(entry.key, section.key(), section.key().empty() ? Fields() : fields);
  if (key.empty()) return known_keys(section, fields);
  if (key == section.entry(entry).key()) return "write it as a key inside its section";
  return fmt::format("did you mean {}?", key);
}

}  // namespace

std::string_view section_of(std::string_view key) {
  static const auto sections = [] {
    std::map<std::string_view, std::string_view> known{{"gpu", "cluster"}};
    Job job;
    for (const Field& field : fields_of(job.model)) known[field.name] = "model";
    for (const Field& field : fields_of(job.cluster)) known[field.name] = "cluster";
    for (const JobKind kind : kJobKinds) {
      for (const Field& field : fields_of(job, kind)) known[field.name] = name_of(kind);
    }
    // Of a key that both have, training's pins the layout's.
    for (const Field& field : fields_of(job.layout)) known.emplace(field.name, "layout");
    return known;
  }();
  const auto found = sections.find(key);
  return found == sections.end() ? "" : found->second;
}

void read_section(const Value& section, const Fields& fields,
                  std::initializer_list<std::string_view> own_keys) {
  if (section.node().is_null()) return;
  if (!section.node().is_map()) {
    section.refuse("must be a map of key: value, with a space after each colon");
  }
  for (const DocNode& entry : section.node().children) {
    const Value value = section.entry(entry);
    if (const Field* field = find_field(fields, entry.key)) {
      if (!entry.is_null()) field->read(value);
    } else if (std::count(own_keys.begin(), own_keys.end(), entry.key) == 0) {
      throw error_at(
          entry.place, value.key(),
          fmt::format("unknown key {}; {}", shown(value.key()), advice(section, entry, fields)));
    }
  }
}

}  // namespace autotune
