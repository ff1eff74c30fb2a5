// The arguments of LLaMA-Factory 0.9.5.

#include "src/formats/import/tool.h"

#include <array>

#include "src/formats/llama_factory/shared.h"
#include "src/formats/trainer/import.h"
#include "src/shell/words.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

constexpr std::string_view kOpposite = "true=false false=true";

constexpr auto kFactorySettings = std::to_array<Setting>({
    {"model", "model_name_or_path"},
    {"seq_len", "cutoff_len", "2048"},
    {"micro_batch", "per_device_train_batch_size", "8"},
    {"eval_batch", "per_device_eval_batch_size", "8"},
    {"accumulation", "gradient_accumulation_steps", "1"},
    {"packing", "packing neat_packing"},
    {"bf16", "", "false"},
    {"fp16", "", "false"},
    {"upcast", "pure_bf16", "true", kOpposite},
    {"fp8", "", "false"},
    {"fp8_weights", "fp8_enable_fsdp_float8_all_gather"},
    {"optim", "", "adamw_torch_fused"},
    {"attention", "flash_attn", "sdpa",
     "fa2=flash_attention_2 fa3=flash_attention_3 disabled=eager sdpa=sdpa auto=sdpa"},
    {"liger", "enable_liger_kernel", "false"},
    {"checkpointing", "disable_gradient_checkpointing", "true", kOpposite},
    {"checkpointing", "gradient_checkpointing", "", "false=", true},
    {"offload_activations", "use_unsloth_gc", "false"},
    {"reentrant", "use_reentrant_gc", "true"},
    {"reentrant_until_fsdp", "use_reentrant_gc", "true"},
    {"tuner", "finetuning_type", "lora"},
    {"lora_rank", "", "8"},
    {"lora_targets", "lora_target", "all", "all=all-linear"},
    {"lora_dropout"},
    {"dora", "use_dora", "false"},
    {"lora_copies", "additional_target"},
    {"bits", "quantization_bit"},
    {"quant_method", "quantization_method", "", "", true},
    {"double_quant", "double_quantization", "true"},
    {"freeze_vision", "freeze_vision_tower", "true"},
    {"freeze_projector", "freeze_multi_modal_projector", "true"},
    {"freeze_language", "freeze_language_model", "false"},
    {"fsdp_config"},
});

void read_factory(const Run& run, Arguments& args, Draft& draft) {
  check_factory_trains(run, args);
  for (const char* name : {"$USE_V1", "$USE_MCA", "$USE_MEGATRON_BRIDGE"}) {
    if (!args.has(name) || args.peek(name)->text == "0") continue;
    throw error_at(
        run.script, "",
        fmt::format(
            "{} chooses a trainer that is read only from a config with its own keys; name one",
            args.peek(name)->spelling));
  }
  if (args.on("use_kt"))
    throw args.refusal("use_kt",
                       "runs the experts on the host, which is not modelled; leave it out");
  Arguments common = common_settings(llama_factory_tool(), args);
  // It loads the weights in the mixed precision, or else as they are stored.
  common.set_if_absent("dtype", "auto");
  common.set_if_absent("loads_as_mixed", "true");
  // It trains both tables of a vocabulary that it has resized.
  if (args.on("resize_vocab") || args.has("add_tokens") || args.has("add_special_tokens"))
    common.set_if_absent("lora_copies", "embed_tokens lm_head");
  import_trainer(run, common, draft);
}

// Its targets are one text with commas.
std::vector<Edit> factory_edits(const Run& run, const Job& job, const Layout& layout) {
  std::vector<Edit> edits = trainer_edits(run, job, layout);
  for (Edit& edit : edits) {
    for (Changes& way : edit.ways) {
      for (Change& change : way) {
        if (!change.setting.ends_with("_target") || !change.value.is_array()) continue;
        const std::string names = joined(change.value.get<Words>(), ",");
        change.value = names == "all-linear" ? "all" : names;
      }
    }
  }
  return edits;
}

// Those of its examples/deepspeed.
std::vector<StockConfig> factory_configs() {
  const auto lower = [](int stage, std::string_view offload) {
    return deepspeed_json(
        fmt::format(R"({{"stage": {}, {}"overlap_comm": false}})", stage, offload));
  };
  return {{"deepspeed", "ds_z0_config.json", lower(0, "")},
          {"deepspeed", "ds_z2_config.json", lower(2, "")},
          {"deepspeed", "ds_z3_config.json", stage_three_json(false)},
          {"deepspeed", "ds_z2_offload_config.json", lower(2, kOffloadedOptimizer)},
          {"deepspeed", "ds_z3_offload_config.json", stage_three_json(true)}};
}

}  // namespace

void check_factory_trains(const Run& run, Arguments& args) {
  if (args.has("export_dir") || args.has("infer_backend") ||
      (args.on("do_predict") && !args.on("do_train"))) {
    throw error_at(run.settings.empty() ? run.script : run.settings, "",
                   "this exports or runs a model, and trains none; name a training's config");
  }
  const std::string_view stage = args.choice("stage", {"sft", "pt", "rm", "ppo", "dpo", "kto"});
  if (stage != "sft" && stage != "pt") throw args.refusal("stage", kTrainsOnRewards);
}

const Tool& llama_factory_tool() {
  static const std::vector<Setting> settings = on_the_trainer(kFactorySettings);
  static const Tool tool{.name = "LLaMA-Factory",
                         .settings = settings,
                         .harmless = kFactoryHarmless,
                         .stock = factory_configs(),
                         .has_every_stage = true,
                         .fsdp_version = 1,
                         .lists_linears = true,
                         .read = read_factory,
                         .edits = factory_edits,
                         .ways = trainer_ways};
  return tool;
}

}  // namespace autotune
