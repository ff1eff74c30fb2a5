// LLaMA-Factory's trainer under USE_V1, which wraps the model itself. Its plugins are maps, whose
// keys the table names with a dot.

#include <array>

#include "model/core/layout_keys.h"
#include "src/formats/import/named_files.h"
#include "src/formats/llama_factory/shared.h"
#include "src/formats/trainer/import.h"
#include "src/formats/trainer/sharder.h"
#include "src/shell/words.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

constexpr auto kV1Settings = std::to_array<Setting>({
    {"model"},
    {"seq_len", "cutoff_len", "2048"},
    {"micro_batch", "micro_batch_size", "1"},
    {"total_batch", "global_batch_size"},
    {"bf16", "", "true"},
    {"attention", "flash_attn", "sdpa"},
    {"checkpointing", "enable_activation_checkpointing", "true"},
    {"cp", "cp_size dist_config.cp_size", "1"},
    {"replicas", "mp_replicate_size dist_config.mp_replicate_size", "1"},
    {"optim", "optim_config.name"},
    {"liger", "kernel_config.name", "", "*liger*=true *=false", true},
    {"tuner", "peft_config.name", "full"},
    {"lora_rank", "peft_config.r", "8"},
    {"lora_targets", "peft_config.target_modules", "all-linear", "all=all-linear"},
    {"lora_dropout", "peft_config.lora_dropout", "0.05"},
    {"dora", "peft_config.use_dora", "false"},
    {"lora_copies", "peft_config.modules_to_save", "", "", true},
    {"bits", "quant_config.quantization_bit"},
    {"double_quant", "quant_config.double_quantization", "true"},
    {"sharder", "dist_config.name"},
    {"reshards", "dist_config.reshard_after_forward", "true"},
    {"offloads", "dist_config.offload_params", "false"},
});

Arguments flattened(const Arguments& args) {
  Arguments flat = args;
  for (const auto& [name, plugin] : args.all()) {
    if (!plugin.tree || !name.ends_with("_config")) continue;
    Arguments keys;
    add_settings(*plugin.tree, plugin.file, keys);
    flat.erase(name);
    for (auto [key, setting] : keys.all()) {
      setting.spelling = fmt::format("{}.{}", name, key);
      flat.set_as_named(setting.spelling, setting);
    }
  }
  return flat;
}

void open_v1_configs(Run& run) {
  const Arguments flat = flattened(run.args);
  if (!flat.has("dist_config.config_file")) return;
  run.args.set_as_named("deepspeed", *flat.peek("dist_config.config_file"));
  resolve_config(run, "deepspeed");
}

void read_v1(const Run& run, Arguments& args, Draft& draft) {
  args = flattened(args);
  args.pass_over("dist_config.config_file");
  args.pass_over("quant_config.name");
  if (args.has("pref_loss") || args.has("pref_beta") || args.text("model_class", "llm") == "cls")
    throw error_at(run.settings, "", fmt::format("this {}", kTrainsOnRewards));
  Arguments common = common_settings(llama_factory_v1_tool(), args);
  const std::string sharder = common.text("sharder");
  if (sharder == "deepspeed") {
    if (!args.has("deepspeed")) throw common.refusal("sharder", "needs a config_file; add one");
    common.set("deepspeed", *args.peek("deepspeed"));
    args.pass_over("deepspeed");
  } else if (!sharder.empty()) {
    const nlohmann::json keys{{"reshard_after_forward", common.on("reshards")},
                              {"offload_params", common.on("offloads")}};
    common.set("fsdp", {.text = "true"});
    common.set("fsdp_config",
               {.tree = std::make_shared<DocNode>(parse_json(keys.dump(), run.settings))});
    common.set("sync_each_batch", {.text = "true"});
    draft.set("training.grad_precision", "fp32");
  }
  // It widens the weights that train. Only a sharder narrows them again for the passes.
  if (sharder.empty()) common.set("bf16", {.text = "false"});
  common.set_if_absent("upcast", "true");
  common.set_if_absent("dtype", "auto");
  import_trainer(run, common, draft);
  draft.note(
      "The file is ASSUMED to be for `llamafactory-cli sft`, as only the command tells it from "
      "`dpo`.");
}

std::vector<Edit> v1_edits(const Run& nested, const Job& job, const Layout& layout) {
  Run run = nested;
  run.args = flattened(nested.args);
  const auto stated =
      [&run](std::initializer_list<std::pair<const char*, nlohmann::ordered_json>> values) {
        Changes changes;
        for (const auto& [name, value] : values) state(changes, run, name, value);
        for (Change& change : changes) {
          const Words parts = words_of(change.setting, ".");
          if (parts.size() == 2) change = {parts[0], change.value, parts[1]};
        }
        return std::vector<Changes>{changes};
      };
  const Training& training = job.training;
  return {{"seq_len", stated({{"seq_len", training.seq_len}})},
          {"cp", stated({{"cp", layout.cp}})},
          {"micro_batch global_batch",
           stated({{"micro_batch", layout.micro_batch}, {"total_batch", training.global_batch}})},
          {"recompute", stated({{"checkpointing", layout.recompute == Recompute::full}})},
          {"reshard_after_forward", stated({{"reshards", layout.reshard_after_forward}})},
          {"offload", stated({{"offloads", offloads_parameters(layout.offload)}})},
          {"lora", stated({{"lora_rank", training.lora.rank},
                           {"lora_dropout", training.lora.dropout},
                           {"dora", training.lora.dora}})}};
}

// It stays with its sharder.
std::vector<LayoutChoices> v1_ways(const Run& /*run*/, const Job& job) {
  LayoutChoices base = job.current;
  base.pp = base.ep = {1};
  base.micro_batch.clear();
  base.recompute = {Recompute::none, Recompute::full};
  base.recompute_layers = {0};
  if (base.shard_size.empty()) base.shard_size = {0};
  if (job.training.framework == Framework::deepspeed) {
    const auto by_default = [](const LayoutKey& key, auto& list, const auto& value) {
      if (list.empty() && key.chosen == Chosen::by_default) list = {value};
    };
    const Layout defaults;
    for_each_layout_key(by_default, base, defaults);
    return {base};
  }
  base.reshard_after_forward.clear();
  base.offload = {Offload::none};
  if (base.zero_stage == std::vector{0}) return {base};
  return {base, changed(base, {.offload = {Offload::parameters}})};
}

}  // namespace

const Tool& llama_factory_v1_tool() {
  static const Tool tool{.name = "LLaMA-Factory's v1 trainer",
                         .settings = kV1Settings,
                         .harmless = kFactoryHarmless,
                         .stock = llama_factory_tool().stock,
                         .lists_linears = true,
                         .open_configs = open_v1_configs,
                         .read = read_v1,
                         .edits = v1_edits,
                         .ways = v1_ways};
  return tool;
}

}  // namespace autotune
