// The arguments of TRL 1.20's DPO and GRPO.

#include <algorithm>
#include <array>

#include "rl/defaults.h"
#include "src/formats/rl/edits.h"
#include "src/formats/rl/import.h"
#include "src/formats/rl/statements.h"
#include "src/formats/trainer/export.h"
#include "src/formats/trainer/import.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr auto kDpoSettings = std::to_array<Setting>({
    {"seq_len", "max_length", "1024"},
    {"reference", "precompute_ref_log_probs", "true", kInverted},
});

constexpr auto kGrpoSettings = std::to_array<Setting>({
    {"seq_len", "vllm_max_model_length"},
    {"max_response", "max_completion_length", "512"},
    {"max_prompt", "max_prompt_length", "", "", true},
    {"samples", "num_generations", "8"},
    {"rollouts", "generation_batch_size"},
    {"generation_steps", "steps_per_generation", "", "", true},
    {"epochs", "num_iterations", "1"},
    {"reference", "beta", "false", "0.001=true *[1-9]*=true 0=false *=false"},
    {"engine_tp", "vllm_tensor_parallel_size", "1"},
    {"memory_fraction", "vllm_gpu_memory_utilization", "0.3"},
    {"sleep", "vllm_enable_sleep_mode", "false"},
});

constexpr std::string_view kRewardsHarmless =
    "lora_alpha lora_task_type use_rslora bnb_4bit_quant_type env pad_to_multiple_of beta "
    "loss_* label_smoothing f_* ld_alpha truncation_mode ref_model_* sync_ref_model reward_funcs "
    "reward_weights temperature top_? min_p epsilon* scale_rewards *importance_sampling* "
    "*completions* disable_dropout";

constexpr auto kRewardsUnmodelled = std::to_array<Unmodelled>({
    {"reward_model_name_or_path", "",
     "the reward model is not priced, and its time is rl.reward_s"},
    {"activation_offloading cast_lm_head_to_fp32", "false", "it is priced as off"},
    {"precompute_ref_batch_size", "", "the pass before the training is not priced"},
});

// In place of the rows for the data of supervised fine-tuning.
std::vector<Setting> beside_sft(std::span<const Setting> own) {
  std::vector<Setting> rows(trl_tool().settings.begin(), trl_tool().settings.end());
  std::erase_if(rows, [](const Setting& row) {
    return std::ranges::count(words_of("seq_len packing eval_batch label_smoothing"), row.common) >
           0;
  });
  rows.insert(rows.end(), own.begin(), own.end());
  return rows;
}

void read_trl_dpo(const Run& run, Arguments& args, Draft& draft) {
  Arguments common = common_settings(*run.tool, args);
  import_trl(run, args, common, draft);
  draft.set("rl.algorithm", "dpo");
  draft.set("rl.library", "trl");
  draft.set("rl.reference", common.on("reference"), common.place("reference"));
  list_unmodelled(kRewardsUnmodelled, args, draft);
}

void read_trl_grpo(const Run& run, Arguments& args, Draft& draft) {
  if (!args.on("use_vllm"))
    throw args.refusal("use_vllm", "is off, and only vLLM's generation is modelled; turn it on");
  if (args.text("vllm_mode", "colocate") != "colocate")
    throw args.refusal("vllm_mode", "is not modelled; use colocate");
  Arguments common = common_settings(*run.tool, args);
  import_rl_lengths(common, draft);
  import_trl(run, args, common, draft);
  draft.set("rl.algorithm", "grpo");
  draft.set("rl.library", "trl");
  draft.set("rl.placement", "colocated");
  draft.set("rl.reference", common.on("reference"), common.place("reference"));
  if (common.has("generation_steps")) {
    draft.set("rl.rollouts",
              1.0 * common.size("generation_steps") * common.size("micro_batch") *
                  draft.count("cluster.gpus"),
              common.place("generation_steps"));
  }
  draft.copy("rl.rollouts", common, "rollouts");
  draft.copy("rl.samples_per_prompt", common, "samples");
  draft.copy("rl.epochs", common, "epochs");
  import_rl_engine(common, draft);
  list_unmodelled(kRewardsUnmodelled, args, draft);
}

std::vector<Edit> trl_rewards_edits(const Run& run, const Job& job, const Layout& layout) {
  std::vector<Edit> edits = trainer_edits(run, job, layout);
  std::vector<Stated> statements = generation_statements(job);
  // TRL refuses both of its ways to count a step's sequences at once.
  const int rollouts = with_defaults(job.rl.value(), job.training).rollouts;
  if (run.args.has("steps_per_generation")) {
    for (Stated& stated : statements)
      std::erase_if(stated.values, [](const auto& each) { return each.first == "rollouts"; });
    statements.push_back(
        {"rl.rollouts", {{"generation_steps", rollouts / layout.dp / layout.micro_batch}}});
  }
  const std::vector<Edit> own = edits_of(run.tool->settings, run.args, statements);
  edits.insert(edits.end(), own.begin(), own.end());
  return edits;
}

Tool trl_rewards_tool(std::span<const Setting> rows, decltype(Tool::read) read) {
  return {.name = "TRL",
          .settings = rows,
          .harmless = kRewardsHarmless,
          .library = RlLibrary::trl,
          .read = read,
          .edits = trl_rewards_edits,
          .ways = trainer_ways};
}

}  // namespace

void add_reward_arguments(Flags& flags, const Job& job) {
  const bool dpo = job.rl.value().algorithm == RlAlgorithm::dpo;
  flags.add_if(!dpo, "--use_vllm", true);
  flags.add_if(!dpo, "--vllm_mode", "colocate");
  const auto rows = dpo ? std::span<const Setting>(kDpoSettings) : kGrpoSettings;
  for (const Change& change : whole_settings(rows, generation_statements(job)))
    flags.add("--" + change.setting, change.value.dump());
}

const Tool& trl_dpo_tool() {
  static const std::vector<Setting> rows = beside_sft(kDpoSettings);
  static const Tool tool = trl_rewards_tool(rows, read_trl_dpo);
  return tool;
}

const Tool& trl_grpo_tool() {
  static const std::vector<Setting> rows = beside_sft(kGrpoSettings);
  static const Tool tool = trl_rewards_tool(rows, read_trl_grpo);
  return tool;
}

}  // namespace autotune
