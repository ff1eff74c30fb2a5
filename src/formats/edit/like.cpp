#include "src/formats/edit/like.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "autotune/autotune.h"
#include "model/core/layout_keys.h"
#include "src/formats/edit/editors.h"
#include "src/formats/edit/launcher.h"
#include "src/formats/import/source.h"
#include "src/job/fields.h"
#include "src/job/job_file.h"
#include "src/text/origins.h"
#include "src/text/prose.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// By file. Under "" are those for which the user named none.
using Placed = std::map<std::string, Changes>;

std::string home_of(const Run& run, const std::string& setting) {
  if (run.tool->takes_overrides) return run.script.empty() ? run.settings : run.script;
  const Argument* old = run.args.peek(setting);
  if (old != nullptr && !old->file.empty()) return old->file;
  return setting.starts_with('$') || run.settings.empty() ? run.script : run.settings;
}

// Other jobs may share a config that a setting names, so that one is edited only if it is asked
// for. Otherwise the setting gets the changed config in place of the name.
Placed placed(const Run& run, const Rewrite& rewrite, const std::string& asked) {
  Placed files;
  for (Change change : rewrite.changes) {
    const Argument* old = run.args.peek(change.setting);
    const Argument* now = rewrite.run.args.peek(change.setting);
    std::string file = home_of(run, change.setting);
    const bool as_keys = old != nullptr && now != nullptr && !now->tree_file.empty() &&
                         now->tree_file == old->tree_file &&
                         (old->tree_file == file || old->tree_file == asked || old->file.empty());
    if (!change.path.empty() && as_keys) {
      file = old->tree_file;
    } else if (now != nullptr && now->tree && (!change.path.empty() || change.value.is_object())) {
      change = {change.setting, json_of(*now->tree)};
    }
    if (change.path.empty())
      std::erase_if(files[file],
                    [&](const Change& other) { return other.setting == change.setting; });
    if (old != nullptr || now != nullptr) files[file].push_back(std::move(change));
  }
  return files;
}

Splices splices_of(const Run& run, const std::string& file, const Changes& changes) {
  const std::string text = plain_text(run.texts.at(file));
  if (file == run.settings && run.tool->splices != nullptr)
    return run.tool->splices(run, text, changes);
  if (file == run.script && run.tool->takes_overrides)
    return override_splices(text, run.line, run.args, changes);
  if (file == run.script || std::ranges::count(run.sourced, file) > 0)
    return script_splices(text, file == run.script ? run.line : 0, run.args, changes);
  std::vector<KeyChange> keys;
  for (const Change& change : changes) {
    Words path = words_of(run.tool->takes_overrides ? change.setting : change.path, ".");
    if (file == run.settings && !run.tool->takes_overrides)
      path.insert(path.begin(), change.setting);
    if (path.empty()) throw Error("", "the plan has no use for it");
    keys.push_back({path, change.value});
  }
  return yaml_splices(text, keys);
}

// What the edited files say must be the plan, and in all else what they said before.
void check_edited(Run edited, const Run& before, const Rewrite& rewrite, const Changes& unplaced,
                  const ExportRequest& request) {
  for (const Change& change : unplaced) apply_change(edited, change);
  if (launches_others(edited, request.job.cluster))
    throw Error("", "it starts another number of GPUs");
  const auto is_changed = [&](const std::string& name) {
    return name == "world_size" || name == "gpus_per_node" ||
           std::ranges::count(rewrite.changes, name, &Change::setting) > 0;
  };
  const auto stays = [&](const Run& one, const Run& other) {
    return std::ranges::all_of(one.args.all(), [&](const auto& entry) {
      const Argument* same = other.args.peek(entry.first);
      return is_changed(entry.first) || (same != nullptr && same->text == entry.second.text);
    });
  };
  const auto keys = [&request](const Run& run) {
    return differing_keys(run, request.job, request.plan.layout);
  };
  if (!stays(before, edited) || !stays(edited, before) || keys(edited) != keys(rewrite.run))
    throw Error("", "it would not read as the plan afterwards");
}

// A config may hold a password, so only the keys that change are shown.
std::string described(const Run& run, const Change& change) {
  const bool is_flag = !run.tool->takes_overrides &&
                       (home_of(run, change.setting) != run.settings || run.settings.empty());
  std::string name = is_flag ? flag_spelling(run.args, change.setting) : change.setting;
  if (!change.path.empty()) name = fmt::format("{} of {}", change.path, change.setting);
  if (change.value.is_null()) return "remove " + name;
  const std::string values = is_flag && change.path.empty() ? flag_values(change.value)
                             : change.value.is_string()     ? change.value.get<std::string>()
                                                            : flow_text(change.value);
  const bool is_path = change.value.is_string() && values.find('/') != std::string::npos &&
                       values.ends_with(".json");
  return fmt::format("set {}{}{}", name, values.empty() ? "" : " to ",
                     is_path ? file_label(values) : values);
}

void add_environment(Launch& launch, const Run& run, const ExportRequest& request) {
  if (run.tool->environment != nullptr)
    launch.environment = run.tool->environment(request.job, request.plan.layout);
  if (!generates(request.job))
    launch.environment.emplace_back("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True");
  for (const auto& [name, value] : launch.environment) {
    const auto sets_it = [&name = name](const auto& file) {
      return file.second.find(name) != std::string::npos;
    };
    if (!run.args.has('$' + name) && std::ranges::none_of(run.texts, sets_it))
      launch.notes.push_back(fmt::format("The plan counts on {}={}.", name, value));
  }
}

void edit_files(Launch& launch, const Run& run, const Rewrite& rewrite,
                const ExportRequest& request) {
  const std::string& asked = request.job.source->file;
  Placed files = placed(run, rewrite, asked);
  const Changes unplaced = std::move(files[""]);
  files.erase("");
  std::map<std::string, std::string> texts = run.texts;
  std::string diff;
  for (const auto& [file, changes] : files) {
    const Spliced result = spliced(file, texts.at(file), splices_of(run, file, changes));
    texts[file] = result.text;
    diff += result.diff;
    if (!result.diff.empty()) launch.files.push_back({file, result.text});
  }
  check_edited(read_run(run.named, run.variables, texts), run, rewrite, unplaced, request);
  launch.text = request.options.diff ? diff : texts.at(asked);
  for (const Change& change : unplaced)
    launch.notes.push_back(fmt::format("Where you start the run, {}.", described(run, change)));
  for (const EditedFile& other : launch.files) {
    if (other.path == asked || request.options.diff) continue;
    launch.notes.push_back(fmt::format(
        "{0} changes too, and the plan needs both; print it with --like {0}, or all with --diff.",
        other.path));
  }
}

bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other) {
  std::error_code ignored;
  return one == other || std::filesystem::equivalent(one, other, ignored);
}

// What a job file leaves out stays as the tool's file has it.
Job joined_with(const Job& job, const std::filesystem::path& file) {
  if (job.serving)
    throw located(job, {"serving", "serving has no file to edit; use `export --to`"});
  const Run run = read_run({file.string()}, {});
  std::vector<std::string> overrides;
  const nlohmann::ordered_json document = job_document(job);
  const auto add = [&](const std::string& section, const nlohmann::ordered_json& keys) {
    for (const auto& [key, value] : keys.items()) {
      const std::string name = section + key;
      if (name != "rl.rollout" &&
          (job.origins.empty() ? value != "auto" : job.origins.contains(name)))
        overrides.push_back(fmt::format("{}={}", name, flow_text(value)));
    }
  };
  add("training.", document["training"]);
  // A job's document leaves out the flags of LoRA that are off, and the file would turn them on.
  Lora lora = job.training.lora;
  for (const Field& field : fields_of(lora)) {
    const std::string name = fmt::format("training.lora.{}", field.name);
    const bool planned = field.name == "fp32_base" || job.origins.contains(name);
    if (lora.rank > 0 && planned && field.type == "bool" && field.write().is_null())
      overrides.push_back(name + "=false");
  }
  if (job.rl) {
    add("rl.", document["rl"]);
    add("rl.rollout.", document["rl"]["rollout"]);
  }
  Job whole = job_beside(run, job, overrides);
  // Where the job's layout chooses a speed-up, the file's value must not pin it.
  const auto reopen = [&](auto Training::*key, const auto& chosen) {
    if (!chosen.empty()) whole.training.*key = job.training.*key;
  };
  reopen(&Training::ep_overlap, job.layout.ep_overlap);
  reopen(&Training::cuda_graphs, job.layout.cuda_graphs);
  reopen(&Training::cuda_graph_scope, job.layout.cuda_graphs);
  reopen(&Training::dispatcher, job.layout.dispatcher);
  const auto keep = [](const LayoutKey& /*key*/, auto& from_file, const auto& stated) {
    if (!stated.empty()) from_file = stated;
  };
  for_each_layout_key(keep, whole.layout, job.layout);
  for (const auto& [key, place] : job.origins) whole.origins[key] = place;
  return whole;
}

}  // namespace

bool has_editable_file(const Job& job) { return job.source && job.source->editable; }

Job like(Job job, const std::filesystem::path& file) {
  const auto is_asked = [&file](const auto& each) { return is_same_file(each.first, file); };
  const bool is_own = job.source && job.source->named.front() == file.string();
  if (!is_own && (!job.source || std::ranges::none_of(job.source->texts, is_asked))) {
    job = joined_with(job, file);
  } else if (!is_own) {
    JobSource source = *job.source;
    source.file = std::ranges::find_if(source.texts, is_asked)->first;
    job.source = std::make_shared<JobSource>(std::move(source));
  }
  if (has_editable_file(job)) return job;
  throw error_at(file.string(), "", "this kind of file is read, but not edited; use `export --to`");
}

Launch export_like(const ExportRequest& request) {
  if (!has_editable_file(request.job))
    throw Error("", "the job has no trainer's file to edit; name one with --like, or use --to");
  const JobSource& source = *request.job.source;
  const Run run = read_run(source.named, source.variables, source.texts);
  Rewrite rewrite = rewrite_for(run, request.job, request.plan.layout);
  if (!run.tool->starts_itself()) rewrite_launcher(rewrite, request.job.cluster);

  Launch launch{.notes = rewrite.notes};
  for (const Change& change : rewrite.changes) launch.changes.push_back(described(run, change));
  add_environment(launch, rewrite.run, request);
  try {
    edit_files(launch, run, rewrite, request);
  } catch (const Error& error) {
    if (launches_others(run, request.job.cluster))
      launch.changes.push_back(fmt::format("start {} GPUs", request.job.cluster.gpus));
    const std::string reason = fmt::format("{} cannot be edited safely, as {}",
                                           printable(source.file), printable(error.what()));
    launch.files.clear();
    launch.notes.push_back(reason + "; make the changes by hand.");
    launch.text = fmt::format("# {}. Make these changes:\n", reason);
    for (const std::string& change : launch.changes)
      launch.text += "#   " + printable(change) + '\n';
  }
  return launch;
}

}  // namespace autotune
