// A config that inherits one of NeMo-RL's own.

#include "model/core/names.h"
#include "src/formats/export/settings.h"
#include "src/formats/export/targets.h"
#include "src/formats/nemo_rl/table.h"
#include "src/formats/rl/edits.h"

namespace autotune {
namespace {

std::string_view nemo_base(const NemoKind& kind) {
  if (kind.algorithm == "dpo") return "dpo.yaml";
  if (kind.algorithm == "ppo")
    return kind.megatron ? "ppo_math_1B_megatron.yaml" : "ppo_math_1B.yaml";
  return kind.sglang ? "grpo_math_1B_sglang.yaml" : "grpo_math_1B.yaml";
}

// NeMo-RL and Megatron take these keys only with a value, and no base has them.
bool is_left_out(const Change& change) {
  const std::string& key = change.setting;
  if (key.find(".model_overrides.") != std::string::npos)
    return change.value.is_null() || (change.value == false && !key.ends_with("_fusion"));
  return change.value.is_null() && !key.ends_with("_pipeline_stage");
}

}  // namespace

Launch export_nemo_rl(const ExportRequest& request) {
  constexpr Refusals kNemoConfig{"NeMo-RL"};
  const Job& job = request.job;
  const Rl& rl = job.rl.value();
  const Layout& layout = request.plan.layout;
  const NemoKind kind{.algorithm = std::string(name_of(rl.algorithm)),
                      .megatron = job.training.framework == Framework::megatron,
                      .sglang = rl.rollout.engine == Engine::sglang};
  check_for_nemo(job, layout);
  kNemoConfig.require(!kind.sglang || kind.algorithm == "grpo", "rl.rollout.engine",
                      "only its config for GRPO has SGLang's keys; use vllm");

  Settings file;
  file.set_word("defaults", nemo_base(kind));
  file.set_word("policy.model_name", "${oc.env:MODEL}");
  file.set_word("policy.tokenizer.name", "${policy.model_name}");
  for (const std::string& role : words_of(kind.algorithm == "ppo" ? "policy value" : "policy")) {
    file.set(role + ".megatron_cfg.enabled", kind.megatron);
    file.set(role + ".dtensor_cfg.enabled", !kind.megatron);
    file.set(role + ".dynamic_batching.enabled", false);
    if (kind.megatron) file.set(role + ".optimizer", "null");
  }
  if (kind.algorithm == "dpo") {
    file.set("dpo.val_micro_batch_size", 1);
    file.set("dpo.val_global_batch_size", job.training.global_batch);
  } else {
    file.set_word("policy.generation.backend", name_of(rl.rollout.engine));
  }
  for (const Change& change : whole_settings(nemo_table(kind), job, layout)) {
    const bool unused = job.model.experts == 0 && change.setting.find(".moe_") != std::string::npos;
    if (!is_left_out(change) && !unused) file.set(change.setting, change.value.dump());
  }
  Launch launch{
      .notes = {fmt::format(
          "Save it in NeMo-RL's examples/configs, beside {}, which gives the data, rewards "
          "and learning rate until you set them.",
          nemo_base(kind))}};
  if (rl.placement == RlPlacement::split)
    launch.notes.emplace_back(
        "Generating one step ahead needs the importance-sampling correction, which is on.");
  launch.text = fmt::format("#   MODEL=... uv run examples/run_{}.py --config FILE\n{}",
                            kind.algorithm, file.yaml());
  require_reads_as_plan(kNemoConfig, "plan.yaml", launch.text, job, layout);
  return launch;
}

}  // namespace autotune
