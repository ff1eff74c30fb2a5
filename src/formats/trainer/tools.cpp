// The arguments of transformers 5.27's Trainer in a program of the user's own, and of TRL 1.20's
// supervised fine-tuning.

#include <algorithm>
#include <array>

#include "src/formats/trainer/import.h"

namespace autotune {
namespace {

constexpr std::string_view kLoraSwitch = "true=lora false=full";

constexpr auto kHandedOn = std::to_array<Setting>({
    {"deepspeed"},
    {"fsdp"},
    {"label_smoothing", "label_smoothing_factor"},
    {.common = "sync_each_batch",
     .names = "accelerator_config",
     .key = "gradient_accumulation_kwargs.sync_each_batch"},
    {.common = "reentrant",
     .names = "gradient_checkpointing_kwargs activation_checkpointing_kwargs",
     .key = "use_reentrant"},
});

// Every Trainer has the first of these. The rest are the program's, under the names that the
// examples of transformers, peft, FastChat and QLoRA give them.
constexpr auto kTrainerSettings = std::to_array<Setting>({
    {"micro_batch", "per_device_train_batch_size", "8"},
    {"eval_batch", "per_device_eval_batch_size", "8"},
    {"accumulation", "gradient_accumulation_steps", "1"},
    {"checkpointing", "gradient_checkpointing"},
    {"checkpointing", "activation_checkpointing", "", "", true},
    {"checkpointing_options", "activation_checkpointing_kwargs gradient_checkpointing_kwargs"},
    {"bf16"},
    {"fp16"},
    {"optim", "", "adamw_torch_fused"},
    {"liger", "use_liger_kernel enable_liger_kernel", "false"},
    {"fsdp_config"},
    {"model", "model_name_or_path", "", "", true},
    {"seq_len", "max_seq_len max_seq_length max_length cutoff_len model_max_length block_size", "",
     "", true},
    {"dtype", "dtype torch_dtype", "", "", true},
    {"attention", "use_flash_attn", "", "true=flash_attention_2 false=", true},
    {"attention", "attn_implementation", "", "", true},
    {"packing", "", "", "", true},
    {"tuner", "finetuning_type train_type tuner_type sft_type", "", "", true},
    {"tuner", "use_peft use_peft_lora use_lora lora_enable", "", kLoraSwitch, true},
    {"lora_rank", "use_peft", "", "true=16 false=", true},
    {"lora_rank", "lora_r lora_rank", "", "", true},
    {"lora_targets", "lora_target_modules lora_target target_modules", "", "", true},
    {"lora_dropout", "", "", "", true},
    {"dora", "use_dora", "false", "", true},
    {"lora_parameters", "lora_target_parameters target_parameters", "", "", true},
    {"lora_copies", "lora_modules_to_save modules_to_save", "", "", true},
    {"4bit", "load_in_4bit use_4bit_quantization use_4bit q_lora", "", "", true},
    {"8bit", "load_in_8bit use_8bit_quantization use_8bit", "", "", true},
    {"bits", "quantization_bit quant_bits bits", "", "", true},
    {"quant_storage", "bnb_4bit_quant_storage bnb_4bit_quant_storage_dtype", "", "", true},
    {"double_quant", "use_bnb_nested_quant bnb_4bit_use_double_quant use_nested_quant double_quant",
     "", "", true},
});

constexpr auto kTrlSettings = std::to_array<Setting>({
    {"model", "model_name_or_path"},
    {"seq_len", "max_length max_seq_length", "1024"},
    {"micro_batch", "per_device_train_batch_size", "8"},
    {"eval_batch", "per_device_eval_batch_size", "8"},
    {"accumulation", "gradient_accumulation_steps", "1"},
    {"checkpointing", "gradient_checkpointing", "true"},
    {"checkpointing", "activation_checkpointing", "", "", true},
    {"checkpointing_options", "activation_checkpointing_kwargs gradient_checkpointing_kwargs"},
    {"bf16", "", "auto"},
    {"fp16", "", "false"},
    {"dtype", "dtype torch_dtype", "float32"},
    {"dtype", "model_init_kwargs", "", "", true, "dtype"},
    {"optim", "", "adamw_torch_fused"},
    {"attention", "attn_implementation", "sdpa"},
    {"attention", "model_init_kwargs", "", "", true, "attn_implementation"},
    {"liger", "use_liger_kernel", "false"},
    {"packing"},
    {"tuner", "use_peft", "full", kLoraSwitch},
    {"lora_rank", "lora_r", "16"},
    {"lora_targets", "lora_target_modules", "q_proj v_proj"},
    {"lora_dropout", "", "0.05"},
    {"dora", "use_dora", "false"},
    {"lora_parameters", "lora_target_parameters"},
    {"lora_copies", "lora_modules_to_save"},
    {"4bit", "load_in_4bit", "false"},
    {"8bit", "load_in_8bit", "false"},
    {"quant_storage", "bnb_4bit_quant_storage"},
    {"double_quant", "use_bnb_nested_quant", "false"},
    {"fsdp_config"},
});

constexpr std::string_view kHarmlessOfPeft =
    "lora_alpha lora_task_type use_rslora bnb_4bit_quant_type env eos_token pad_to_multiple_of";

void read_trainer(const Run& run, Arguments& args, Draft& draft) {
  Arguments common = common_settings(trainer_tool(), args);
  // A sharder's config alone leaves these to a program that is not known.
  const bool has_arguments = !run.settings.empty() || args.has("model_name_or_path");
  for (const char* name : {"micro_batch", "accumulation"}) {
    const bool given =
        args.has(name == std::string_view("micro_batch") ? "per_device_train_batch_size"
                                                         : "gradient_accumulation_steps");
    if (!given && !has_arguments) common.erase(name);
  }
  import_trainer(run, common, draft);
}

void read_trl(const Run& run, Arguments& args, Draft& draft) {
  Arguments common = common_settings(trl_tool(), args);
  import_trl(run, args, common, draft);
}

}  // namespace

std::vector<Setting> on_the_trainer(std::span<const Setting> own) {
  std::vector<Setting> rows(kHandedOn.begin(), kHandedOn.end());
  // A tool's own name for a setting wins.
  std::erase_if(rows, [own](const Setting& row) {
    return std::ranges::count(own, row.common, &Setting::common) > 0;
  });
  rows.insert(rows.end(), own.begin(), own.end());
  return rows;
}

void import_trl(const Run& run, Arguments& args, Arguments& common, Draft& draft) {
  common.set_if_absent("chunked_loss", "true");
  common.set_if_absent("narrows_adapters", "true");
  // Its command takes the launcher's options from the same file.
  const int gpus = args.has("num_processes")    ? args.size("num_processes")
                   : args.has("nproc_per_node") ? args.size("nproc_per_node") * args.size("nnodes")
                                                : 0;
  if (gpus > 0) common.set_if_absent("world_size", std::to_string(gpus));
  if (args.has("accelerate_config")) {
    throw args.refusal("accelerate_config",
                       "is not read; leave it out, and import Accelerate's file beside this one");
  }
  if (!run.script.empty() && common.text("lora_targets").find(", ") != std::string::npos)
    draft.leave_out("A name in lora_target_modules that ends in a comma matches no module",
                    "each is priced with an adapter");
  import_trainer(run, common, draft);
}

const Tool& trainer_tool() {
  static const std::vector<Setting> settings = on_the_trainer(kTrainerSettings);
  static const Tool tool{.name = "the Trainer",
                         .settings = settings,
                         .harmless = kHarmlessOfPeft,
                         .runs_any_program = true,
                         .read = read_trainer,
                         .edits = trainer_edits,
                         .ways = trainer_ways};
  return tool;
}

const Tool& trl_tool() {
  static const std::vector<Setting> settings = on_the_trainer(kTrlSettings);
  static const Tool tool{.name = "TRL",
                         .settings = settings,
                         .harmless = kHarmlessOfPeft,
                         .read = read_trl,
                         .edits = trainer_edits,
                         .ways = trainer_ways};
  return tool;
}

}  // namespace autotune
