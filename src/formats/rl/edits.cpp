#include "src/formats/rl/edits.h"

#include <algorithm>

#include "src/formats/edit/changes.h"
#include "src/formats/rl/statements.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

// An absent flag of Megatron's is a switch that is off, or else the tool's default.
Json value_for(const Setting& row, const Json& value) {
  const bool is_switch = row.usual == "true" || row.usual == "false";
  if (value.is_array() && value.empty()) return true;
  if (!value.is_null()) return value;
  if (is_switch) return false;
  if (row.common == "recompute_modules" && !row.usual.empty()) return Json::array({row.usual});
  return row.usual.empty() ? Json() : typed_value(std::string(row.usual));
}

// `whole` states what is the default too.
Changes changes_for(std::span<const Setting> rows, const Arguments& args, const Stated& stated,
                    bool whole) {
  std::vector<Setting> own(rows.begin(), rows.end());
  if (whole) {
    for (Setting& row : own) row.usual = "none of its values";
  }
  const Tool tool{.settings = own};
  const Run run{.tool = &tool, .args = args};
  Changes changes;
  for (const auto& [name, value] : stated.values) {
    const auto row = std::ranges::find(rows, name, &Setting::common);
    if (row == rows.end()) continue;
    const Json wanted = value_for(*row, value);
    if (whole || wanted != Json::array({row->usual}) || args.has(row->names))
      state(changes, run, name, wanted);
  }
  return changes;
}

Changes follower_changes(const RlTable& table, Arguments args, bool whole) {
  Arguments common = common_settings(table.policy.all(), args);
  Changes changes;
  for (const Follower& follower : table.followers) {
    Stated stated;
    for (const Setting& row : follower.rows.all()) {
      const std::string name(row.common);
      const Argument* leader = common.peek(stored_name(name).first);
      const bool stated_already =
          std::ranges::count(stated.values, name, &std::pair<std::string, Json>::first) > 0;
      if (name == "model" || stated_already || !is_in_use(follower, name, common) ||
          (leader != nullptr && !leader->doubt.empty()))
        continue;
      Json value = leader == nullptr ? Json() : typed_value(leader->text);
      if (leader != nullptr && (name == "recompute_modules" || name == "lora_targets") &&
          leader->text != "all-linear")
        value = words_of(leader->text, " [],'\"");
      stated.values.emplace_back(name, std::move(value));
    }
    const Changes more = changes_for(follower.rows.all(), args, stated, whole);
    changes.insert(changes.end(), more.begin(), more.end());
  }
  return changes;
}

}  // namespace

std::vector<Edit> edits_of(std::span<const Setting> rows, const Arguments& args,
                           const std::vector<Stated>& statements) {
  std::vector<Edit> edits;
  edits.reserve(statements.size());
  for (const Stated& stated : statements)
    edits.push_back({stated.keys, {changes_for(rows, args, stated, false)}});
  return edits;
}

std::vector<Edit> rl_edits(const RlTable& table, const Arguments& args, const Job& job,
                           const Layout& layout) {
  std::vector<Edit> edits = edits_of(table.policy.all(), args, rl_statements(job, layout));
  edits.push_back({"", {follower_changes(table, args, false)}});
  return edits;
}

Changes whole_settings(std::span<const Setting> rows, const std::vector<Stated>& statements) {
  Changes all;
  for (const Stated& stated : statements) {
    for (const Change& change : changes_for(rows, {}, stated, true)) {
      const auto same = std::ranges::find(all, change.setting, &Change::setting);
      (same == all.end() ? all.emplace_back() : *same) = change;
    }
  }
  return all;
}

Changes whole_settings(const RlTable& table, const Job& job, const Layout& layout) {
  Changes changes = whole_settings(table.policy.all(), rl_statements(job, layout));
  Run run;
  for (const Change& change : changes) apply_change(run, change);
  run.args.set_as_named("-algorithm",
                        {.text = job.rl.value().algorithm == RlAlgorithm::ppo ? "ppo" : "grpo"});
  const Changes more = follower_changes(table, run.args, true);
  changes.insert(changes.end(), more.begin(), more.end());
  return changes;
}

void require_reads_as_plan(const Refusals& target, const std::string& name, const std::string& text,
                           const Job& job, const Layout& layout, std::string_view section) {
  for (const std::string& key : differing_keys(read_run({name}, {}, {{name, text}}), job, layout)) {
    target.require(!key.starts_with(section), whole_key(job, key),
                   "no setting gives the plan's value; leave it out");
  }
}

std::vector<LayoutChoices> rl_ways(const Run& run, const Job& job) {
  if (job.training.framework == Framework::megatron) return megatron_ways(run, job);
  return {{.ep = job.current.ep}};
}

}  // namespace autotune
