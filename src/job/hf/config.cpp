#include "src/job/hf/config.h"

#include <algorithm>
#include <optional>
#include <system_error>

#include "src/job/hf/families.h"
#include "src/job/hf/hub_cache.h"
#include "src/job/hf/keys.h"
#include "src/job/hf/layers.h"
#include "src/job/hf/quantization.h"
#include "src/job/hf/vision.h"
#include "src/text/files.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// A quantized model's config may list every tensor.
constexpr std::size_t kMaxConfigBytes = 16 * kMaxFileBytes;

void read_head(const Config& config, Model& model) {
  const std::optional<Value> classes = config.find("architectures");
  if (!classes) return;
  for (const Value& each : classes->items()) {
    const std::string name = lower_case(each.text());
    if (name.ends_with("forsequenceclassification")) {
      const std::optional<Value> labels = config.find("id2label");
      model.head = labels ? std::max(1, static_cast<int>(labels->node().children.size())) : 2;
      config.copy("num_labels", "head");
      model.mtp_layers = 0;
    } else if (!name.ends_with("forcausallm") && !name.ends_with("forconditionalgeneration") &&
               !(name.ends_with("model") && name.find("for") == std::string::npos)) {
      each.refuse(
          "has a head that autotune cannot model; describe the model in the job file, with head");
    }
  }
}

std::string name_of_file(const std::filesystem::path& file) {
  std::error_code ignored;
  const std::filesystem::path whole = std::filesystem::absolute(file, ignored).lexically_normal();
  const bool generic = whole.filename() == "config.json";
  return shown((generic ? whole.parent_path().filename() : whole.stem()).string());
}

// ModelOpt writes a file of its own beside the config. As in vLLM, the config's own settings win.
void read_checkpoint_quantization(const Config& outer, const Config& text,
                                  const std::filesystem::path& folder, Model& model) {
  const std::string model_type = outer.at("model_type").text();
  for (const Config* config : {&outer, &text}) {
    for (const std::string_view key : {"quantization_config", "compression_config"}) {
      const std::optional<Value> settings = config->find(key);
      if (!settings) continue;
      model.quantization =
          read_quantization(settings->node(), model_type, model, text.find("expert_dtype"));
      return;
    }
  }
  const std::filesystem::path file = folder / "hf_quant_config.json";
  if (std::error_code ignored; folder.empty() || !std::filesystem::exists(file, ignored)) return;
  model.quantization =
      read_quantization(parse_json(read_text_file(file, kMaxConfigBytes), file.string()),
                        model_type, model, text.find("expert_dtype"));
}

// Where transformers loaded a config from: a folder, or a model in the Hub's cache.
std::filesystem::path loaded_from(const DocNode& config) {
  const DocNode* name = config.find("_name_or_path");
  if (name == nullptr) return {};
  if (std::error_code ignored; std::filesystem::is_directory(name->text, ignored))
    return name->text;
  const auto cached = is_hub_id(name->text) ? cached_config(name->text) : std::nullopt;
  return cached ? cached->parent_path() : std::filesystem::path();
}

// `folder` is the checkpoint's; empty if it is not known.
Model read_config(DocNode document, const std::filesystem::path& folder) {
  if (!document.is_map()) throw error_at(document.place, "", "a config.json must be an object");
  Model model;
  const Config outer(std::move(document), model);
  const Value model_type = outer.at("model_type");
  const HfFamily& family = family_of(model_type);
  Config text = outer.inner("text_config", model).value_or(outer);
  text.add_defaults(family.defaults);
  family.read(text, model);
  fold_layers(model);
  outer.copy("tie_word_embeddings", "tied_embeddings");
  if (model.top_k == 1 && model.router_normalize) keep_in_config("norm_topk_prob", model);
  read_head(outer, model);
  read_vision(outer, model);
  read_context_length(text, family.model_type.starts_with("gemma3"), model);
  read_checkpoint_quantization(outer, text, folder, model);
  outer.copy("_name_or_path", "name");
  if (model.name.empty()) model.name = model_type.text();
  return model;
}

}  // namespace

Model read_hf_config(const std::filesystem::path& file) {
  try {
    const bool of_checkpoint = file.filename() == "config.json";
    Model model = read_config(parse_json(read_text_file(file, kMaxConfigBytes), file.string()),
                              !of_checkpoint           ? ""
                              : file.has_parent_path() ? file.parent_path()
                                                       : ".");
    model.name = name_of_file(file);
    return model;
  } catch (const Error& error) {
    throw Error("model", error.what());
  }
}

bool is_hf_config(const DocNode& node) {
  return node.is_map() && node.find("model_type") != nullptr;
}

Model model_of_hf_config(DocNode config) {
  try {
    const std::filesystem::path folder = loaded_from(config);
    return read_config(std::move(config), folder);
  } catch (const Error& error) {
    throw Error("model", error.what());
  }
}

}  // namespace autotune
