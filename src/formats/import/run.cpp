#include "src/formats/import/run.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "src/formats/import/configs.h"
#include "src/formats/import/launch_script.h"
#include "src/formats/import/named_files.h"
#include "src/formats/import/recognise.h"
#include "src/formats/torchtitan/launch.h"
#include "src/job/hf/hub_cache.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

bool names_a_model(const std::filesystem::path& file) {
  std::error_code ignored;
  if (std::filesystem::exists(file / "config.json", ignored)) return true;
  return !std::filesystem::exists(file, ignored) && is_hub_id(file.string()) &&
         cached_config(file.string());
}

Argument config_in(const std::string& file, const std::string& setting, DocNode document) {
  return {.text = file,
          .spelling = setting,
          .tree = std::make_shared<DocNode>(std::move(document)),
          .tree_file = file};
}

// The user's files, before those that they name are opened.
class RunReader {
 public:
  explicit RunReader(Run& run) : run_(run) {}

  void add(const std::string& name) {
    if (names_a_model(name)) return add_model(name);
    if (names_titan_file(name)) return titan_files_.push_back(name);
    if (!run_.texts.contains(name)) run_.texts[name] = read_text_file(name);
    if (syntax_of(name, run_.texts[name]) != Syntax::shell) return add_document(name);
    scripts_.push_back({name, script_text(run_.texts[name], name)});
    run_.sourced.push_back(name);
  }

  void finish() {
    if (!scripts_.empty()) read_scripts();
    if (run_.tool == &bridge_tool()) {
      run_.args.set_as_named("config", config_in(run_.settings, "", std::move(settings_)));
    } else if (!run_.settings.empty() && (run_.tool == nullptr || !run_.tool->takes_overrides)) {
      add_settings(settings_, run_.settings, run_.args);
    }
    read_torchtitan(run_, titan_files_, scripts_);
    if (run_.tool == nullptr && (deepspeed_ || accelerate_)) run_.tool = &trainer_tool();
    if (run_.tool == nullptr && !scripts_.empty()) {
      throw error_at(run_.named.front(), "",
                     fmt::format("no command trains with {}; if a condition or another file hides "
                                 "its flags, such as --num-layers, add --env NAME=VALUE or name "
                                 "that file too",
                                 known_tools()));
    }
    if (accelerate_) add_accelerate();
    if (const Argument* path = run_.args.peek("deepspeed_config"); path != nullptr && !deepspeed_) {
      const std::string file = open_named(run_, path->text, path->file);
      if (!file.empty()) deepspeed_ = config_in(file, "deepspeed", document_of(run_, file));
    }
    if (deepspeed_) {
      Argument setting = run_.args.has("deepspeed") ? *run_.args.peek("deepspeed") : *deepspeed_;
      setting.tree = deepspeed_->tree;
      setting.tree_file = deepspeed_->tree_file;
      run_.args.set_as_named("deepspeed", std::move(setting));
    }
    for (const char* setting :
         {"deepspeed", "fsdp", "fsdp_config", "accelerator_config", "model_init_kwargs",
          "activation_checkpointing_kwargs", "gradient_checkpointing_kwargs"})
      resolve_config(run_, setting);
    if (run_.tool != nullptr && run_.tool->open_configs != nullptr) run_.tool->open_configs(run_);
  }

 private:
  void add_model(const std::string& name) {
    if (!run_.model.empty())
      throw error_at(name, "", "this is a second model; a job has one, so leave the other out");
    run_.model = name;
  }

  void add_document(const std::string& name) {
    DocNode document = document_of(run_, name);
    const Recognised found = recognise(document);
    const bool of_bridge = run_.tool == &bridge_tool() || found.tool == &bridge_tool();
    const bool second = found.kind == Document::deepspeed ? deepspeed_ || of_bridge
                        : found.kind == Document::accelerate
                            ? accelerate_ || of_bridge
                            : !run_.settings.empty() || (of_bridge && deepspeed_);
    if (found.kind == Document::model) return add_model(name);
    if (found.kind == Document::job)
      throw error_at(name, "", "this is a job file already; give it to `autotune search`");
    if (found.kind == Document::unknown) throw unknown_file(name, found.foreign);
    if (second)
      throw error_at(name, "", "this is a second config; a job has one, so leave the other out");
    if (found.kind == Document::deepspeed) {
      deepspeed_ = config_in(name, "deepspeed", std::move(document));
    } else if (found.kind == Document::accelerate) {
      accelerate_ = config_in(name, kAccelerate, std::move(document));
    } else {
      run_.tool = found.tool;
      run_.settings = name;
      settings_ = std::move(document);
    }
  }

  std::string open_required(const std::string& path, const std::string& from) {
    std::string file = has_gap(path) ? "" : open_named(run_, path, from);
    if (!file.empty()) return file;
    throw error_at(from, "",
                   fmt::format("it names {}, which is not found; name that file too",
                               shown(file_label(without_gaps(path, "...")))));
  }

  // The command tells the tool better than the file's keys do.
  void read_named_settings(const LaunchScript& script) {
    if (script.tool == &torchtitan_tool()) return;
    const bool is_own = script.tool != nullptr && !script.tool->runs_any_program;
    const std::string file = is_own ? open_required(script.settings, run_.script)
                                    : open_named(run_, script.settings, run_.script);
    if (file.empty()) return;
    DocNode document = document_of(run_, file);
    const Recognised found = recognise(document);
    if (!found.foreign.empty()) throw unknown_file(file, found.foreign);
    if (!is_own && found.kind != Document::settings) return;
    run_.tool = found.tool;
    run_.settings = file;
    settings_ = std::move(document);
  }

  // slime's scripts take the flags of their model from one in its folder `models`.
  bool add_model_script(const std::string& from) {
    for (const std::string_view line : split_at(scripts_.front().text, '\n')) {
      const Words parts = words_of(line, "/\"' ");
      if (!line.starts_with("source ") || parts.size() < 3 || parts.end()[-2] != "models") continue;
      const auto is_read = [&parts](const std::string& name) {
        return file_label(name) == parts.back();
      };
      if (std::ranges::any_of(run_.sourced, is_read)) continue;
      for (const char* folder : {"models/", "scripts/models/"}) {
        const std::string file = find_named(folder + parts.back(), from).string();
        if (file.empty() || !file.ends_with(".sh")) continue;
        add(file);
        return true;
      }
    }
    return false;
  }

  LaunchScript trace_scripts(Draft& remarks) {
    LaunchScript script = read_launch_scripts(scripts_, run_.variables, remarks);
    if (script.tool != &slime_tool() || !add_model_script(script.file)) return script;
    remarks.remarks = {};
    return read_launch_scripts(scripts_, run_.variables, remarks);
  }

  void read_scripts() {
    Draft remarks(run_.named.front(), {});
    LaunchScript script = trace_scripts(remarks);
    run_.script = script.file.empty() ? scripts_.front().name : script.file;
    run_.line = script.line;
    if (run_.settings.empty() && !script.settings.empty()) read_named_settings(script);
    if (run_.tool == &bridge_tool() && script.tool != nullptr) {
      throw error_at(run_.named.front(), "",
                     "the script's flags and the Megatron-Bridge config are two jobs; import one");
    }
    const bool is_own = script.tool != nullptr && !script.tool->runs_any_program;
    // A program of the user's own does not have TRL's defaults.
    if (!is_own && run_.tool == &trl_tool()) run_.tool = &trainer_tool();
    // LLaMA-Factory has three trainers behind one command, and its files show which.
    const bool of_factory =
        script.tool == &llama_factory_tool() &&
        (run_.tool == &llama_factory_v1_tool() || run_.tool == &llama_factory_megatron_tool());
    if ((is_own && !of_factory) || run_.tool == nullptr) run_.tool = script.tool;
    run_.args = std::move(script.args);
    if (run_.tool == &bridge_tool()) {
      apply_bridge_overrides(script.overrides, settings_, remarks);
    } else {
      for (const auto& [name, flag] : script.other_flags.all()) run_.args.set_as_named(name, flag);
      for (const Argument& each : script.overrides)
        run_.args.set_as_named(plain_key(each.spelling), each);
    }
    if (!accelerate_ && !script.accelerate.empty()) {
      const std::string file = open_required(script.accelerate, run_.script);
      accelerate_ = config_in(file, kAccelerate, document_of(run_, file));
    }
    add_accelerate_options(script.accelerate_options);
    if (const SourceFile& written = script.deepspeed_config; !written.text.empty() && !deepspeed_) {
      DocNode document = parse_json(written.text, written.name);
      if (is_deepspeed_config(document))
        deepspeed_ = config_in("", "deepspeed", std::move(document));
    }
    run_.remarks = std::move(remarks.remarks);
  }

  // The launcher's options win over its config, so an edit of that alone does not read back.
  void add_accelerate_options(const nlohmann::ordered_json& options) {
    if (options.empty()) return;
    nlohmann::ordered_json whole = accelerate_ ? json_of(*accelerate_->tree) : options;
    whole.merge_patch(options);
    if (!accelerate_) accelerate_ = Argument{.spelling = "accelerate launch", .file = run_.script};
    accelerate_->tree = std::make_shared<DocNode>(parse_json(whole.dump(), run_.script));
  }

  void add_accelerate() {
    const DocNode& config = *accelerate_->tree;
    run_.args.set_as_named(kAccelerate, *accelerate_);
    read_accelerate_launcher(config, run_.args);
    const DocNode* type = config.find("distributed_type");
    const DocNode* section = config.find("deepspeed_config");
    const DocNode* path = section == nullptr ? nullptr : section->find("deepspeed_config_file");
    if (type == nullptr || lower_case(type->text) != "deepspeed" || path == nullptr ||
        !path->is_scalar() || deepspeed_ || run_.args.has("deepspeed"))
      return;
    const std::string from = accelerate_->tree_file.empty() ? run_.script : accelerate_->tree_file;
    const std::string file = open_required(path->text, from);
    deepspeed_ = config_in(file, "deepspeed", document_of(run_, file));
  }

  Run& run_;
  std::vector<SourceFile> scripts_;
  Words titan_files_;
  DocNode settings_;
  std::optional<Argument> deepspeed_;
  std::optional<Argument> accelerate_;
};

std::string text_of_setting(const DocNode& node) {
  if (node.is_map()) return json_of(node).dump();
  Words items;
  for (const DocNode& item : node.children) items.push_back(item.is_scalar() ? item.text : "...");
  return node.is_list() ? joined(items) : node.text;
}

}  // namespace

Error unknown_file(const std::string& file, std::string_view tool) {
  const std::string what = tool.empty() ? "neither a job nor a file of a tool that is read"
                                        : fmt::format("a file of {}, which is not read", tool);
  return error_at(file, "",
                  fmt::format("this is {}; write a job file by hand, or import one of {}", what,
                              known_tools()));
}

Run read_run(std::vector<std::string> named, std::vector<std::string> variables,
             std::map<std::string, std::string> texts) {
  if (named.empty()) throw Error("", "there is no file to import; name a script or a config");
  Run run{.named = std::move(named), .variables = std::move(variables), .texts = std::move(texts)};
  RunReader reader(run);
  for (const std::string& name : run.named) reader.add(name);
  reader.finish();
  return run;
}

void add_settings(const DocNode& map, const std::string& file, Arguments& args) {
  if (!map.is_map()) throw error_at(file, "", "this holds no settings; write each as key: value");
  DocNode plain = map;
  respell_keys(plain);
  for (const DocNode& entry : plain.children) {
    if (entry.key == "<<" || args.has(entry.key) || args.was_cleared(entry.key)) continue;
    const bool empty = entry.text.empty() && entry.children.empty();
    Argument setting{.text = empty ? "None" : text_of_setting(entry),
                     .place = entry.place,
                     .spelling = entry.key,
                     .file = file};
    if (entry.is_map()) {
      setting.tree = std::make_shared<DocNode>(entry);
      setting.tree_file = file;
    }
    args.set_as_named(entry.key, std::move(setting));
  }
  if (const DocNode* merged = map.find("<<")) {
    for (const Value& each : Value(*merged, "<<").items()) add_settings(each.node(), file, args);
  }
}

}  // namespace autotune
