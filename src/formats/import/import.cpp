#include "autotune/import.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "autotune/autotune.h"
#include "src/formats/import/configs.h"
#include "src/formats/import/job_text.h"
#include "src/formats/import/launch_script.h"
#include "src/formats/megatron/import.h"
#include "src/job/hf/hub_cache.h"
#include "src/job/job_file.h"
#include "src/shell/syntax.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

struct Sources {
  std::vector<SourceFile> scripts;
  std::optional<DocNode> bridge;
  std::optional<DocNode> deepspeed;
  std::string model;  // a config.json, its folder or its name on the Hub
};

constexpr int kAssumedSeqLen = 4096;
constexpr int kAssumedGpus = 8;

void add_model(const std::string& name, Sources& sources) {
  if (!sources.model.empty())
    throw error_at(name, "", "this is a second model; a job has one, so leave the other out");
  sources.model = name;
}

bool names_a_model(const std::filesystem::path& file) {
  std::error_code ignored;
  if (std::filesystem::exists(file / "config.json", ignored)) return true;
  return !std::filesystem::exists(file, ignored) && is_hub_id(file.string()) &&
         cached_config(file.string());
}

std::string script_text(std::string_view text, const std::string& name) {
  if (std::ranges::any_of(text, [](char c) { return c >= '\0' && c <= kGapEnd; }))
    throw error_at(name, "", "this is not text in UTF-8; save the script as UTF-8");
  return plain_text(text);
}

// A pipe has no extension, so the first line that is no comment decides.
std::string kind_of(const std::filesystem::path& file, std::string_view text) {
  std::string extension = lower_case(file.extension().string());
  if (extension == ".yml") return ".yaml";
  if (extension == ".yaml" || extension == ".json" || extension == ".sh") return extension;
  const std::string plain = script_text(text, file.string());
  for (const std::string_view line : split_at(plain, '\n')) {
    if (line.empty() || line.starts_with('#') || line == "---") continue;
    if (line.starts_with('{')) return ".json";
    return line.substr(name_length(line)).starts_with(':') && line[0] != ':' ? ".yaml" : ".sh";
  }
  return ".sh";
}

void add_config(DocNode document, const std::string& name, Sources& sources) {
  if (document.find("model_type") != nullptr) return add_model(name, sources);
  if (document.find("cluster") != nullptr)
    throw error_at(name, "", "this is a job file already; give it to `autotune search`");
  const bool deepspeed = is_deepspeed_config(document);
  if (!deepspeed && !is_bridge_config(document)) {
    throw error_at(name, "",
                   "this is neither a Megatron-Bridge config, which has `model` or `train`, nor "
                   "DeepSpeed's, which has `zero_optimization` or `train_batch_size`");
  }
  if (sources.bridge || sources.deepspeed)
    throw error_at(name, "", "this is a second config; a job has one, so leave the other out");
  (deepspeed ? sources.deepspeed : sources.bridge) = std::move(document);
}

Sources read_sources(const std::vector<std::filesystem::path>& files) {
  Sources sources;
  for (const std::filesystem::path& file : files) {
    const std::string name = file.string();
    if (names_a_model(file)) {
      add_model(name, sources);
      continue;
    }
    const std::string text = read_text_file(file);
    const std::string kind = kind_of(file, text);
    if (kind == ".sh") {
      sources.scripts.push_back({name, script_text(text, name)});
    } else {
      add_config(kind == ".json" ? parse_json(text, name) : parse_yaml(text, name), name, sources);
    }
  }
  return sources;
}

void import_megatron_script(const Sources& sources, Arguments& args, Draft& draft) {
  if (args.has("deepspeed_config")) args.set("deepspeed", {});
  if (sources.deepspeed) fill_from_deepspeed(*sources.deepspeed, args);
  import_megatron(args, draft);
  if (args.on("deepspeed") && !sources.deepspeed) {
    draft.note(fmt::format(
        "The ZeRO stage is ASSUMED to be {}, as DeepSpeed's config is not read; name that file "
        "after the script.",
        draft.text("current.zero_stage")));
  }
}

// A model's config says nothing of the cluster or the batch.
void import_model_alone(Draft& draft) {
  const auto assume = [&draft](std::string_view key, const auto& value) {
    if (draft.overridden(key)) return;
    draft.set(key, value);
    draft.note(fmt::format("{} is ASSUMED to be {}; add --set {}=VALUE.", key, value,
                           key.substr(key.find('.') + 1)));
  };
  assume("cluster.gpu", "h100");
  assume("cluster.gpus", kAssumedGpus);
  assume("training.framework", "transformers");
  const int positions = draft.model().max_positions;  // 1 if a table of any size will do
  assume("training.seq_len", positions > 1 ? std::min(positions, kAssumedSeqLen) : kAssumedSeqLen);
  assume("training.global_batch", draft.count("cluster.gpus"));
}

void import_sources(Sources sources, const ImportOptions& options, Draft& draft) {
  if (sources.scripts.empty() && !sources.bridge && !sources.deepspeed)
    return import_model_alone(draft);
  LaunchScript script;
  if (!sources.scripts.empty())
    script = read_launch_scripts(sources.scripts, options.variables, draft);
  if (const SourceFile& written = script.deepspeed_config;
      !written.text.empty() && !sources.deepspeed) {
    DocNode document = parse_json(written.text, written.name);
    if (is_deepspeed_config(document)) sources.deepspeed = std::move(document);
  }
  const auto refusal = [&draft](const char* reason) {
    return error_at(draft.source(), "", reason);
  };
  if (sources.bridge) {
    if (script.program != Program::none)
      throw refusal("the script's flags and the Megatron-Bridge config are two jobs; import one");
    apply_bridge_overrides(script.overrides, *sources.bridge, draft);
    read_bridge_config(*sources.bridge, script.args, draft);
    return import_megatron(script.args, draft);
  }
  for (const Argument& each : script.overrides) draft.leave_unread(each.place, each.spelling);
  if (script.program == Program::megatron) {
    import_megatron_script(sources, script.args, draft);
  } else if (sources.deepspeed) {
    import_trainer(*sources.deepspeed, script.args, draft);
  } else {
    throw refusal(
        script.program == Program::trainer
            ? "a Trainer's flags are read only with DeepSpeed; name its ds_config.json too"
            : "no command has Megatron's flags, such as --num-layers; if a condition or "
              "another file hides them, add --env NAME=VALUE or name that file too");
  }
  if (sources.deepspeed) import_zero(*sources.deepspeed, draft);
  list_unread(script.args, draft);
}

// A search is still of use, so a layout that the rules refuse is no error.
void check_current(Job job, Draft& draft) {
  if (job.current == LayoutChoices{}) return;
  job.layout = {};
  try {
    estimate(job);
  } catch (const Error& error) {
    draft.note(fmt::format("The current layout cannot be priced: {}.", error.what()));
  }
}

}  // namespace

ImportedJob import_job(const std::vector<std::filesystem::path>& files,
                       const ImportOptions& options) {
  if (files.empty()) throw Error("", "there is no file to import; name a script or a config");
  Sources sources = read_sources(files);
  std::vector<std::string> overrides = options.overrides;
  if (!sources.model.empty()) overrides.insert(overrides.begin(), "model=" + sources.model);
  Draft draft(files.front().string(), overrides);
  import_sources(std::move(sources), options, draft);
  Job job = job_of(draft.document());
  check_current(job, draft);
  std::string text = job_text(draft);
  return {std::move(job), std::move(text), std::move(draft.unmodelled), std::move(draft.notes)};
}

}  // namespace autotune
