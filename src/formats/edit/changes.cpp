#include "src/formats/edit/changes.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/autotune.h"
#include "model/core/layout_keys.h"
#include "model/ranks/dispatch.h"
#include "model/rules/speedups.h"
#include "search/resolve.h"
#include "src/formats/edit/editors.h"
#include "src/formats/import/named_files.h"
#include "src/formats/import/source.h"
#include "src/formats/rl/compare.h"
#include "src/job/job_file.h"
#include "src/store/problem.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// They describe the data, so no tool has a setting for them.
constexpr std::string_view kKeysOfData = "tokens document_len images image_tokens expert_imbalance";
// They are compared as keys of `training`.
constexpr std::string_view kSpeedups = "ep_overlap cuda_graphs dispatcher";
// Stands for all keys, while the settings make no job.
constexpr const char* kUnreadable = "*";
// An edit's key for that part of `offload`.
constexpr const char* kActivations = "activations";

bool is_listed(std::string_view words, const std::string& word) {
  return std::ranges::count(words_of(words), word) > 0;
}

// Null if the rules refuse it, as they may between two edits. It settles the job's `rl` too.
std::optional<Layout> resolve_current(Job& job) try {
  if (!job.rl) return resolve_layout(problem_of(job), job.current).layout;
  job.layout = {};
  const Estimate plan = estimate(job);
  job.rl = plan.rl.value().settings;
  return plan.layout;
} catch (const Error&) {
  return std::nullopt;
}

// With a value for each speed-up, so that one left open equals one turned off.
nlohmann::ordered_json training_of(Job job) {
  job.training = settled(job.training, {.dispatcher = usual_dispatcher(job.model, job.training)});
  return job_document(job)["training"];
}

void add_layout_keys(Words& keys, Job read, const Job& job, const Layout& plan) {
  const std::optional<Layout> resolved = resolve_current(read);
  Layout layout = resolved.value_or(Layout{});
  const auto take = [](const LayoutKey& /*key*/, auto& value, const auto& given) {
    if (!given.empty()) value = given.front();
  };
  if (!resolved) for_each_layout_key(take, layout, read.current);
  if (job.rl && read.rl) {
    const Words more = differing_rl_keys(read, layout, job, plan);
    keys.insert(keys.end(), more.begin(), more.end());
  }
  const auto compare = [&](const LayoutKey& key, const auto& value, const auto& wanted) {
    const bool follows = (key.name == "dp" && read.current.dp.empty()) ||
                         (key.name == "micro_batch" && job.rl && job.rl->packing == true) ||
                         (key.name == "eval_batch" &&
                          std::max(layout.eval_batch, plan.eval_batch) <= plan.micro_batch) ||
                         is_listed(kSpeedups, std::string(key.name));
    if (value != wanted && key.name != "offload" && !follows) keys.emplace_back(key.name);
  };
  for_each_layout_key(compare, layout, plan);
  if (offloads_activations(layout.offload) != offloads_activations(plan.offload))
    keys.emplace_back(kActivations);
  if (offloads_optimizer(layout.offload) != offloads_optimizer(plan.offload) ||
      offloads_parameters(layout.offload) != offloads_parameters(plan.offload))
    keys.emplace_back("offload");
}

Words keys_or_unreadable(const Run& run, const Job& job, const Layout& layout) try {
  return differing_keys(run, job, layout);
} catch (const Error&) {
  return {kUnreadable};
}

bool concerns(const Edit& edit, const Words& keys) {
  return edit.keys.empty() || std::ranges::any_of(keys, [&edit](const std::string& key) {
           return key == kUnreadable || is_listed(edit.keys, key);
         });
}

std::string text_of_value(const nlohmann::ordered_json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return flow_text(value);
  Words items;
  for (const auto& item : value) items.push_back(text_of_value(item));
  return joined(items);
}

bool is_made(const Run& run, const Change& change) {
  const Argument* setting = run.args.peek(change.setting);
  if (!change.path.empty()) {
    const DocNode* node =
        setting == nullptr || !setting->tree ? nullptr : setting->tree->at_path(change.path);
    return node == nullptr ? change.value.is_null() : json_of(*node) == change.value;
  }
  if (setting == nullptr || change.value.is_null())
    return setting == nullptr && change.value.is_null();
  return setting->doubt.empty() && setting->text == text_of_value(change.value);
}

// One edit may upset another's keys, as a sharder does the recomputation that its config held.
Words make_edits(Rewrite& rewrite, const Job& job, const Layout& layout) {
  const auto edits = [&] { return rewrite.run.tool->edits(rewrite.run, job, layout); };
  Words keys = keys_or_unreadable(rewrite.run, job, layout);
  for (int round = 0; round < 2; ++round) {
    for (std::size_t index = 0; index < edits().size(); ++index) {
      const Edit edit = edits()[index];
      const Rewrite before = rewrite;
      for (auto way = edit.ways.begin(); way != edit.ways.end() && concerns(edit, keys); ++way) {
        if (edit.keys.empty() && way->empty()) continue;
        rewrite = before;
        make_changes(rewrite, *way);
        keys = keys_or_unreadable(rewrite.run, job, layout);
      }
    }
  }
  return differing_keys(rewrite.run, job, layout);
}

}  // namespace

void apply_change(Run& run, const Change& change) {
  const Argument* old = run.args.peek(change.setting);
  if (change.value.is_null() && change.path.empty()) return run.args.erase(change.setting);
  Argument setting = old != nullptr ? *old : Argument{.spelling = change.setting};
  nlohmann::ordered_json value = change.value;
  if (!change.path.empty()) {
    for (Words path = words_of(change.path, "."); !path.empty(); path.pop_back())
      value = {{path.back(), value}};
    nlohmann::ordered_json whole = setting.tree ? json_of(*setting.tree) : value;
    whole.merge_patch(value);
    value = std::move(whole);
  } else {
    setting.tree_file.clear();
  }
  setting.text = text_of_value(value);
  setting.doubt.clear();
  setting.certain = true;
  setting.tree = value.is_object()
                     ? std::make_shared<DocNode>(parse_json(setting.text, run.named.front()))
                     : nullptr;
  const bool names_config = !setting.tree && value.is_string() && !setting.text.empty();
  run.args.set_as_named(change.setting, std::move(setting));
  if (names_config && (change.setting == "deepspeed" || change.setting == "fsdp"))
    resolve_config(run, change.setting);
}

void make_changes(Rewrite& rewrite, const Changes& changes) {
  for (const Change& change : changes) {
    if (is_made(rewrite.run, change)) continue;
    apply_change(rewrite.run, change);
    std::erase_if(rewrite.changes, [&change](const Change& earlier) {
      return earlier.setting == change.setting &&
             (change.path.empty() || earlier.path == change.path);
    });
    rewrite.changes.push_back(change);
  }
}

Job job_beside(const Run& run, const Job& job, std::vector<std::string> overrides) {
  const nlohmann::ordered_json document = job_document(job);
  overrides.insert(overrides.begin(), {"model=" + flow_text(document["model"]),
                                       "cluster=" + flow_text(document["cluster"])});
  Draft draft(run.named.front(), overrides);
  draft.has_whole_model = true;
  return with_source(job_of_run(run, draft), run, draft);
}

std::vector<std::string> differing_keys(const Run& run, const Job& job, const Layout& layout) {
  const nlohmann::ordered_json wanted = training_of(job);
  std::vector<std::string> overrides = data_overrides(job);
  for (const auto& [key, value] : wanted.items()) {
    const bool of_program = key == "seq_len" && run.tool->runs_any_program && !can_state(run, key);
    if (is_listed(kKeysOfData, key) || of_program)
      overrides.push_back(fmt::format("training.{}={}", key, flow_text(value)));
  }
  const Job read = job_beside(run, job, overrides);
  nlohmann::ordered_json found = training_of(read);
  Words keys;
  for (const auto& [key, value] : wanted.items()) {
    if (found[key] != value) keys.push_back(key);
    found.erase(key);
  }
  for (const auto& [key, value] : found.items()) keys.push_back(key);
  add_layout_keys(keys, read, job, layout);
  return keys;
}

std::string whole_key(const Job& job, const std::string& key) {
  if (key.starts_with("rl.")) return key;
  const bool of_training = training_of(job).contains(key) || key == "lora" || key == "frozen";
  return (of_training ? "training." : "layout.") + (key == kActivations ? "offload" : key);
}

Rewrite rewrite_for(const Run& run, const Job& job, const Layout& layout) {
  if (job.rl && run.tool->library == RlLibrary::automatic) {
    throw Error("rl", fmt::format("rl cannot be written into {}, which is for supervised training; "
                                  "use `export --to`",
                                  shown(run.named.front())));
  }
  Rewrite rewrite{.run = run};
  for (const std::string& key : make_edits(rewrite, job, layout)) {
    const std::string name = whole_key(job, key);
    if (name.starts_with("training.") && run.tool->runs_any_program && key != "global_batch" &&
        key != "framework") {
      rewrite.notes.push_back(fmt::format(
          "The plan counts on its {}, for which the files have no setting; see that the program "
          "has it.",
          name));
      continue;
    }
    throw Error(name, fmt::format("{} cannot be written into {}, as no setting of {} gives the "
                                  "plan's; leave the key out, or use `export --to`",
                                  name, shown(run.named.front()), run.tool->name));
  }
  return rewrite;
}

}  // namespace autotune
