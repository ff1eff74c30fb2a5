#include "src/job/hf/modules.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::size_t kLongestExpression = 1024;
constexpr std::size_t kMostPatterns = 4096;  // with * or regular; plain names have no limit

// libstdc++ can match without backtracking, so that no expression takes exponential time.
#ifdef __GLIBCXX__
constexpr auto kSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
constexpr auto kSyntax = std::regex::ECMAScript;
#endif

// Modules that are joined into one matrix have commas between them.
struct ModuleNaming {
  std::string_view layers = "model.layers";
  std::string_view attention = "self_attn";
  std::string_view qkv = "q_proj,k_proj,v_proj";
  std::string_view output = "o_proj";
  std::string_view mlp = "mlp";
  std::string_view fc1 = "gate_proj,up_proj";
  std::string_view fc2 = "down_proj";
  std::string_view shared = "shared_experts.";
  std::string_view expert_fc1;  // empty: as the dense MLP's
  std::string_view expert_fc2;
  bool experts_in_mlp = true;  // or else beside it, in the layer
  std::string_view mixer = "linear_attn";
  std::string_view mixer_in = "in_proj_qkvz";
  std::string_view kv_down = "kv_a_proj_with_mqa";
  std::string_view indexer = "indexer.wq_b";
  std::string_view head = "lm_head";
};

bool is_deepseek_v4(std::string_view type) {
  return type == "deepseek_v4" || type == "deepseek_ref";
}

ModuleNaming naming_of(std::string_view type) {
  if (type == "mixtral" || type.starts_with("minimax"))
    return {.expert_fc1 = "w1,w3", .expert_fc2 = "w2", .indexer = "index_q_proj,index_k_proj"};
  if (type == "glm4") return {.fc1 = "gate_up_proj"};
  if (type == "granitemoe") return {.expert_fc1 = "input_linear", .expert_fc2 = "output_linear"};
  if (type.starts_with("llama4")) return {.mlp = "feed_forward", .shared = "shared_expert."};
  if (type.starts_with("gemma4")) return {.shared = "", .experts_in_mlp = false};
  if (type.starts_with("qwen3_5"))
    return {.shared = "shared_expert.", .mixer_in = "in_proj_qkv,in_proj_z"};
  if (is_deepseek_v4(type)) {
    return {.output = "o_a_proj,o_b_proj",
            .kv_down = "kv_proj",
            .indexer = "compressor.indexer.q_b_proj"};
  }
  if (type == "phi3") return {.qkv = "qkv_proj", .fc1 = "gate_up_proj"};
  if (type == "qwen2_moe" || type == "qwen3_next") return {.shared = "shared_expert."};
  if (type == "nemotron_h") {
    return {.attention = "mixer",
            .mlp = "mixer",
            .fc1 = "up_proj",
            .mixer = "mixer",
            .mixer_in = "in_proj"};
  }
  if (type == "gpt2") {
    return {.layers = "transformer.h",
            .attention = "attn",
            .qkv = "c_attn",
            .output = "c_proj",
            .fc1 = "c_fc",
            .fc2 = "c_proj"};
  }
  if (type == "gpt_neox") {
    return {.layers = "gpt_neox.layers",
            .attention = "attention",
            .qkv = "query_key_value",
            .output = "dense",
            .fc1 = "dense_h_to_4h",
            .fc2 = "dense_4h_to_h",
            .head = "embed_out"};
  }
  return {};
}

// The module of a layer that holds the matrix, and the matrix's parts.
std::pair<std::string_view, std::string_view> place_in_layer(const ModuleNaming& naming,
                                                             const Model& model, Matrix matrix) {
  switch (matrix) {
    case Matrix::qkv:
      return {naming.attention, model.keys_as_values ? "q_proj,k_proj" : naming.qkv};
    case Matrix::q_down:
      return {naming.attention, "q_a_proj"};
    case Matrix::kv_down:
      return {naming.attention, naming.kv_down};
    case Matrix::q_up:
      return {naming.attention, model.q_lora_rank > 0 ? "q_b_proj" : "q_proj"};
    case Matrix::kv_up:
      return {naming.attention, "kv_b_proj"};
    case Matrix::indexer:
      return {naming.attention, naming.indexer};
    case Matrix::attention_output:
      return {naming.attention, naming.output};
    case Matrix::mixer_in:
      return {naming.mixer, naming.mixer_in};
    case Matrix::mixer_out:
      return {naming.mixer, "out_proj"};
    case Matrix::fc1:
    case Matrix::shared_fc1:
      return {naming.mlp, naming.fc1};
    case Matrix::expert_fc1:
      return {naming.mlp, naming.expert_fc1.empty() ? naming.fc1 : naming.expert_fc1};
    case Matrix::expert_fc2:
      return {naming.mlp, naming.expert_fc2.empty() ? naming.fc2 : naming.expert_fc2};
    case Matrix::expert_latent:
      return {naming.mlp, "fc1_latent_proj,fc2_latent_proj"};
    default:
      return {naming.mlp, naming.fc2};
  }
}

// Other names of the same modules: inside a vision model's wrappers, and before transformers 5.
constexpr auto kModuleAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {R"(language_model\.)", ""},
    {"language_model.", ""},
    {"backbone", "model"},
    {"block_sparse_moe", "mlp"},
});

std::string respelled_modules(std::string_view entry) {
  std::string text(entry);
  for (const auto& [other, ours] : kModuleAliases) {
    if (const std::size_t at = text.find(other); at != std::string::npos)
      text.replace(at, other.size(), ours);
  }
  return text;
}

// An entry, and if it names a joined module, that module's parts.
std::vector<std::string> with_parts(const std::string& entry) {
  constexpr auto kJoined = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"experts.gate_up_proj", "experts.*.gate_proj,experts.*.up_proj,experts.*.w[13]"},
      {"experts.up_proj", "experts.*.up_proj"},
      {"experts.down_proj", "experts.*.down_proj,experts.*.w2"},
      {"gate_up_proj", "gate_proj,up_proj"},
      {"qkv_proj", "q_proj,k_proj,v_proj"},
  });
  std::vector<std::string> entries{entry};
  for (const auto& [joined, parts] : kJoined) {
    if (!('.' + entry).ends_with(fmt::format(".{}", joined))) continue;
    for (const std::string_view part : split_at(parts, ','))
      entries.push_back(entry.substr(0, entry.size() - joined.size()).append(part));
  }
  return entries;
}

}  // namespace

std::vector<std::string> module_names(std::string_view model_type, const Model& model,
                                      Matrix matrix, int layer) {
  const ModuleNaming naming = naming_of(model_type);
  if (matrix == Matrix::head) return {std::string(naming.head)};
  std::vector<std::string> owners{""};
  if (matrix == Matrix::shared_fc1 || matrix == Matrix::shared_fc2)
    owners = {std::string(naming.shared)};
  const bool expert = matrix == Matrix::expert_fc1 || matrix == Matrix::expert_fc2;
  if (expert) owners = {"experts.0.", fmt::format("experts.{}.", model.experts - 1)};
  const auto [block, parts] = place_in_layer(naming, model, matrix);
  const std::string parent = expert && !naming.experts_in_mlp ? "" : fmt::format("{}.", block);
  std::vector<std::string> modules;
  for (const std::string& owner : owners) {
    for (const std::string_view part : split_at(parts, ','))
      modules.push_back(fmt::format("{}.{}.{}{}{}", naming.layers, layer, parent, owner, part));
  }
  return modules;
}

std::string published_name(std::string_view model_type, std::string module) {
  using Renames = std::initializer_list<std::pair<std::string_view, std::string_view>>;
  const auto rename = [&module](Renames renames) {
    for (const auto& [ours, theirs] : renames) {
      if (const std::size_t at = module.find(ours); at != std::string::npos)
        module.replace(at, ours.size(), theirs);
    }
  };
  if (is_deepseek_v4(model_type)) {
    rename({{"model.", ""},
            {"lm_head", "head"},
            {"self_attn", "attn"},
            {"mlp", "ffn"},
            {"compressor.", ""},
            {"q_a_proj", "wq_a"},
            {"q_b_proj", "wq_b"},
            {"kv_proj", "wkv"},
            {"o_a_proj", "wo_a"},
            {"o_b_proj", "wo_b"},
            {"gate_proj", "w1"},
            {"down_proj", "w2"},
            {"up_proj", "w3"}});
  }
  // These hold all experts in one tensor.
  const bool step = model_type.starts_with("step3");
  if (step) rename({{"mlp.shared_experts", "share_expert"}});
  const std::size_t experts = module.find("mlp.experts.");
  if (experts != std::string::npos && (step || model_type == "granitemoe"))
    module.replace(experts, module.rfind('.') - experts, step ? "moe" : "mlp");
  return module;
}

void ModuleList::add(std::string_view entry, const Value& place) {
  const bool marked = entry.starts_with("re:");
  if (marked || entry.starts_with(".*") || entry.find_first_of(R"(\$^(|)") != std::string::npos) {
    if (marked) entry.remove_prefix(3);
    if (entry.size() > kLongestExpression)
      place.refuse(fmt::format("has an expression of more than {} bytes", kLongestExpression));
    try {
      expressions_.emplace_back(respelled_modules(entry), kSyntax);
    } catch (const std::regex_error&) {
      place.refuse(
          fmt::format("has an expression that autotune cannot read, {}; list the modules by name",
                      shown(entry)));
    }
  } else {
    while (entry.starts_with('.')) entry.remove_prefix(1);
    while (entry.ends_with('.')) entry.remove_suffix(1);
    for (const std::string& name : with_parts(respelled_modules(entry))) add_name(name);
  }
  if (patterns_.size() + expressions_.size() > kMostPatterns)
    place.refuse(fmt::format("is among more than {} patterns; list names", kMostPatterns));
}

void ModuleList::add_name(const std::string& name) {
  if (name.find_first_of("*?[") == std::string::npos) {
    names_.insert(name);
    return;
  }
  patterns_.push_back(name);
  if (!name.ends_with('*')) patterns_.push_back(name + ".*");
}

void ModuleList::add_all(const Value& list) {
  for (const Value& entry : list.items()) {
    if (entry.node().is_list()) {
      add_all(entry);
    } else {
      add(entry.text(), entry);
    }
  }
}

bool ModuleList::has_part_of(std::string_view module) const {
  for (std::size_t start = 0; start < module.size();) {
    for (std::size_t end = start; end != std::string_view::npos;) {
      end = module.find('.', end + 1);
      if (names_.contains(module.substr(start, end - start))) return true;
    }
    start = std::min(module.find('.', start), module.size()) + 1;
  }
  return false;
}

bool ModuleList::has(const std::string& module) const {
  const auto fits = [&module](const std::string& pattern) {
    return fnmatch(pattern.c_str(), module.c_str(), 0) == 0;
  };
  const auto starts = [&module](const std::regex& expression) {
    return std::regex_search(module, expression, std::regex_constants::match_continuous);
  };
  return has_part_of(module) || std::ranges::any_of(patterns_, fits) ||
         std::ranges::any_of(expressions_, starts);
}

}  // namespace autotune
