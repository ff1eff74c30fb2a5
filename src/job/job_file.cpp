#include "src/job/job_file.h"

#include <fmt/format.h>

#include <system_error>

#include "autotune/autotune.h"
#include "model/core/architecture.h"
#include "src/job/catalog.h"
#include "src/job/gpu/names.h"
#include "src/job/gpu/own_gpu.h"
#include "src/job/hf/config.h"
#include "src/job/hf/hub_cache.h"
#include "src/job/model/complete_model.h"
#include "src/job/overrides.h"
#include "src/job/sections.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxJobBytes = std::size_t{128} << 10U;

// A path in a file starts from that file's folder; one on the command line, from the shell's.
fs::path path_of(const Value& value, const fs::path& folder) {
  return resolve_path(value.text(), value.node().place == kOverridePlace ? fs::path() : folder);
}

// The entry of a map, if it is there and has a value.
std::optional<Value> given(const Value& map, std::string_view key) {
  const DocNode* entry = map.node().find(key);
  if (entry == nullptr || entry->is_null()) return std::nullopt;
  return map.entry(*entry);
}

Model named_model(const Value& value, const fs::path& folder) {
  if (is_hf_config(value.node())) return model_of_hf_config(value.node());
  const std::string name = value.text();
  if (name.empty()) value.refuse("names nothing; give a preset or the path of a config.json");
  const fs::path path = path_of(value, folder);
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  const bool is_folder = fs::is_directory(status);
  const fs::path config = is_folder ? path / "config.json" : path;
  if (fs::exists(status) && fs::exists(config, ignored)) return read_hf_config(config);
  if (const auto cached = is_hub_id(name) ? cached_config(name) : std::nullopt) {
    Model model = read_hf_config(*cached);
    model.name = name;
    return model;
  }
  if (const std::optional<Model> preset = builtin_model(name)) return *preset;

  if (is_folder) value.refuse("is a folder without a config.json; name the config file itself");
  const std::vector<std::string> presets = preset_names();
  const std::optional<std::size_t> near = close_match(path.filename().string(), presets);
  if (is_hub_id(name)) {
    value.refuse(fmt::format(
        "is no folder, and is not in the Hugging Face cache; run `hf download {} config.json "
        "hf_quant_config.json`, or name a preset{}",
        name, near ? " such as " + presets[*near] : ""));
  }
  value.refuse(fmt::format("is not a preset, and there is no file {}{} The presets are {}",
                           shown(path.string()),
                           near ? "; did you mean " + presets[*near] + '?' : ".", one_of(presets)));
}

Device named_device(const Value& value) {
  const std::string name = value.text();
  if (const std::optional<Device> device = builtin_device(name)) return *device;
  value.refuse(not_built_in(name, device_names()));
}

Model read_model(const Value& section, const fs::path& folder) {
  if (section.node().is_scalar() || is_hf_config(section.node()))
    return named_model(section, folder);
  const std::optional<Value> base = given(section, "base");
  Model model = base ? named_model(*base, folder) : Model{};
  read_section(section, fields_of(model), {"base"});
  return model;
}

Device read_device(const Value& section) {
  if (section.node().is_scalar()) return named_device(section);
  const std::optional<Value> base = given(section, "base");
  Device device = base ? named_device(*base) : Device{};
  read_section(section, fields_of(device), {"base"});
  if (!base && !given(section, "architecture")) {
    section.refuse("needs an architecture, or a base such as h100 to start from");
  }
  return device;
}

Cluster read_cluster(const Value& written, const fs::path& folder) {
  const DocNode resolved = with_own_gpu(written.node());
  const Value section(resolved, written.key());
  Cluster cluster;
  if (const std::optional<Value> gpu = given(section, "gpu")) cluster.gpu = read_device(*gpu);
  read_section(section, fields_of(cluster), {"gpu"});
  const std::optional<Value> profile = given(section, "profile");
  if (profile && !cluster.profile.empty()) cluster.profile = path_of(*profile, folder).string();
  return cluster;
}

void check_top_level(const Value& root) {
  if (const std::optional<Value> format = given(root, "format")) {
    if (format->integer({1, 1e9}) > kJobFormat) {
      format->refuse(fmt::format(
          "is newer than this program, which reads format {}; update autotune", kJobFormat));
    }
  }
  if (const auto serving = given(root, "serving"); serving && given(root, "training"))
    throw error_at(serving->node().place, "serving", kBothTasks);
  if (const DocNode* type = root.node().find("model_type")) {
    throw error_at(type->place, "model_type",
                   "this is a model's config, not a job; write a job file whose model is its path");
  }
  read_section(root, {},
               {"format", "model", "cluster", "training", "serving", "rl", "layout", "current"});
}

// A section's own line stands for the keys that it lacks or inherits. A layout's absent keys were
// chosen by the program, and a section that --set opened has no line.
void record_origins(const Value& map, std::map<std::string, std::string>& origins) {
  if (!map.node().is_map()) return;
  for (const DocNode& entry : map.node().children) {
    const Value value = map.entry(entry);
    const bool lineless =
        entry.is_map() && (value.key() == "layout" || entry.place == kOverridePlace);
    if (!lineless) origins[value.key()] = entry.place;
    record_origins(value, origins);
  }
}

Job read_job(DocNode document, const std::string& source, const fs::path& folder,
             const std::vector<std::string>& overrides) {
  if (document.is_null() && overrides.empty()) {
    throw error_at(source, "", "the job is empty; it needs model, cluster and training");
  }
  if (!document.is_null() && !document.is_map()) {
    throw error_at(document.place, "",
                   "this is not a job; it needs the keys model, cluster and training, each "
                   "followed by a colon and a space");
  }
  respell_all_keys(document);
  for (const std::string& assignment : overrides) apply_override(document, assignment);

  const Value root(document, "");
  check_top_level(root);

  Job job;
  if (const auto model = given(root, "model")) job.model = read_model(*model, folder);
  if (const auto cluster = given(root, "cluster")) job.cluster = read_cluster(*cluster, folder);
  for (const JobKind kind : kJobKinds) {
    if (const auto task = given(root, name_of(kind))) read_section(*task, fields_of(job, kind));
  }
  if (const auto training = given(root, "training");
      training && !given(*training, "precision") && lacks_bf16(job.cluster.gpu.architecture))
    job.training.precision = Precision::fp16;
  if (const auto layout = given(root, "layout"))
    read_section(*layout, fields_of(job.layout, job.model.hidden));
  if (const auto current = given(root, "current"))
    read_section(*current, fields_of(job.current, job.model.hidden));

  job.origins[""] = source;
  record_origins(root, job.origins);
  return complete(std::move(job));
}

// A pipe such as /dev/stdin has no folder of its own.
fs::path folder_of(const fs::path& file) {
  std::error_code ignored;
  return fs::is_regular_file(file, ignored) ? file.parent_path() : fs::path();
}

DocNode scalar(std::string_view text) {
  return {.kind = DocNode::Kind::scalar, .text = std::string(text)};
}

}  // namespace

void refuse_preset_as_job(const fs::path& file) {
  if (std::error_code ignored; !fs::exists(file, ignored) && builtin_model(file.string())) {
    throw error_at(file.string(), "",
                   fmt::format("this is a model, and not a job file; write one with the lines "
                               "\"model: {}\", \"cluster: {{gpu: h100, gpus: 8}}\" and \"training: "
                               "{{seq_len: 8192, global_batch: 64}}\"",
                               file.string()));
  }
}

JobVariants open_job_text(std::string_view text, const fs::path& file,
                          const std::vector<std::string>& overrides) {
  if (text.size() > kMaxJobBytes) {
    throw error_at(file.string(), "",
                   fmt::format("the job is longer than the limit of {} bytes", kMaxJobBytes));
  }
  return [document = parse_yaml(text, file.string()), file,
          overrides](const std::vector<std::string>& changes) {
    std::vector<std::string> all = overrides;
    all.insert(all.end(), changes.begin(), changes.end());
    return read_job(document, file.string(), folder_of(file), all);
  };
}

Cluster load_cluster(const fs::path& file, const std::vector<std::string>& overrides) {
  DocNode document;
  if (!file.empty()) document = parse_yaml(read_text_file(file, kMaxJobBytes), file.string());
  respell_all_keys(document);
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  const Value root(document, "");
  const std::optional<Value> cluster = given(root, "cluster");
  if (!cluster) {
    throw error_at(file.string(), "cluster",
                   "cluster is missing; name a job file, or --set gpu=h100 --set gpus=128");
  }
  check_top_level(root);
  return complete(read_cluster(*cluster, folder_of(file)));
}

Job parse_job(std::string_view yaml, const std::vector<std::string>& overrides) {
  if (yaml.size() > kMaxJobBytes) {
    throw Error("", fmt::format("the job is longer than the limit of {} bytes", kMaxJobBytes));
  }
  return read_job(parse_yaml(yaml, "<job>"), "<job>", {}, overrides);
}

Job job_of(DocNode document) {
  const std::string place = document.place;
  return read_job(std::move(document), place, {}, {});
}

Model find_model(std::string_view name_or_path) {
  return complete_model(named_model(Value(scalar(name_or_path), "model"), {}));
}

Device find_device(std::string_view name) {
  DocNode cluster{.kind = DocNode::Kind::map, .children = {scalar(name)}};
  cluster.children.front().key = "gpu";
  return read_cluster(Value(cluster, "cluster"), {}).gpu;
}

}  // namespace autotune
