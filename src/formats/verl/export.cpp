// A script that starts verl 0.10.

#include "model/core/names.h"
#include "src/formats/export/shell.h"
#include "src/formats/export/targets.h"
#include "src/formats/import/hydra.h"
#include "src/formats/rl/edits.h"
#include "src/formats/rl/statements.h"
#include "src/formats/verl/table.h"

namespace autotune {
namespace {

// Hydra takes a key that the config lacks only behind a plus.
bool is_added_key(const std::string& key) {
  return std::ranges::any_of(
      words_of("*.override_* *.engine_kwargs.* *.mixed_precision.* *.ppo_infer_*"),
      [&key](const std::string& glob) { return matches_pattern(key, glob); });
}

// Switches that are off would only name fields which not every release of Megatron has.
bool needs_stating(const Change& change) {
  const bool on_by_default = change.setting.ends_with("_fusion") ||
                             change.setting.ends_with("grouped_gemm") ||
                             change.setting.ends_with("in_fp32");
  return !change.value.is_null() &&
         (change.value != false || on_by_default || !is_added_key(change.setting));
}

// verl stops at a prompt above its limit, so the job's mean is none. The engine's own limit still
// keeps a long prompt with its response within seq_len.
int longest_prompt(const Rl& rl, int seq_len) {
  const int left = seq_len - rl.max_response_tokens;
  return left > rl.prompt_tokens ? left : std::max(left, seq_len - 2);
}

}  // namespace

Launch export_verl(const ExportRequest& request) {
  constexpr Refusals kVerlScript{"verl"};
  const Job& job = request.job;
  const Rl& rl = job.rl.value();
  const bool megatron = job.training.framework == Framework::megatron;
  const bool ppo = rl.algorithm == RlAlgorithm::ppo;
  const bool split = rl.placement == RlPlacement::split;
  check_for_verl(job);
  kVerlScript.require(!ppo || !split, "rl.placement",
                      "its trainer that generates one step ahead builds no critic; use colocated");

  Changes settings{{"model_engine", megatron ? "megatron" : "dp"},
                   {"algorithm.adv_estimator", ppo ? "gae" : "grpo"}};
  if (split) settings.push_back({"actor_rollout_ref.hybrid_engine", false});
  if (!megatron) settings.push_back({"actor_rollout_ref.actor.strategy", "fsdp2"});
  if (!megatron && ppo) settings.push_back({"critic.strategy", "fsdp2"});
  const RlTable table = verl_table(megatron ? VerlBackEnd::megatron : VerlBackEnd::fsdp,
                                   std::string(name_of(rl.rollout.engine)), split);
  for (Change& change : whole_settings(table, job, request.plan.layout)) {
    if (change.setting == "data.max_prompt_length")
      change.value = longest_prompt(rl, job.training.seq_len);
    const bool unused =
        (!rl.reference && change.setting.starts_with("actor_rollout_ref.ref.")) ||
        (job.model.experts == 0 && change.setting.find(".moe_") != std::string::npos) ||
        (request.plan.layout.recompute != Recompute::selective &&
         change.setting.ends_with(".recompute_modules"));
    if (needs_stating(change) && !unused && !change.setting.ends_with(".strategy"))
      settings.push_back(std::move(change));
  }

  Launch launch{.notes = {"Set MODEL, and pass your data, rewards and learning rate, as in "
                          "data.train_files=FILE."}};
  if (split)
    launch.notes.emplace_back("Run it in verl's folder, where this trainer finds its configs.");
  launch.environment = engine_environment(job, request.plan.layout);
  for (const auto& [name, value] : launch.environment)
    launch.notes.push_back(fmt::format("Start Ray on every node with {}={}.", name, value));
  launch.text = fmt::format("#!/bin/bash\nset -euo pipefail\npython3 -m {} \\\n",
                            split ? kVerlOneStep : "verl.trainer.main_ppo");
  launch.text += "  actor_rollout_ref.model.path=\"${MODEL:?}\" \\\n";
  if (ppo) launch.text += "  critic.model.path=\"$MODEL\" \\\n";
  for (const Change& change : settings) {
    const std::string key = (is_added_key(change.setting) ? "++" : "") + change.setting + '=';
    launch.arguments.push_back(key + override_text(change.value));
    launch.text += fmt::format("  {}{} \\\n", key, shell_quote(override_text(change.value)));
  }
  launch.text += "  \"$@\"\n";
  require_reads_as_plan(kVerlScript, "plan.sh", launch.text, job, request.plan.layout);
  return launch;
}

}  // namespace autotune
