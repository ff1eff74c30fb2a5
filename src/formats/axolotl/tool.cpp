// The config of axolotl 0.19.

#include "src/formats/import/tool.h"

#include <array>

#include "src/formats/trainer/import.h"
#include "src/formats/trainer/sharder.h"
#include "src/shell/words.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr auto kAxolotlSettings = std::to_array<Setting>({
    {"model", "base_model"},
    {"model", "base_model_config", "", "", true},
    {"seq_len", "sequence_len", "512"},
    {"micro_batch", "micro_batch_size", "1"},
    {"eval_batch", "eval_batch_size"},
    {"accumulation", "gradient_accumulation_steps", "1"},
    {"unused_batch", "batch_size", "", "", true},  // the default accumulation wins over it
    {"packing", "sample_packing"},
    {"labels", "num_labels"},
    {"bf16", "", "auto"},
    {"bf16", "bfloat16", "", "false=", true},
    {"fp16", "", "false"},
    {"dtype", "float16", "", "true=float16 false=", true},
    {"fp8", "", "false"},
    {"fp8_weights", "fp8_enable_fsdp_float8_all_gather"},
    {"optim", "optimizer", "adamw_torch_fused"},
    {"attention", "attn_implementation", "sdpa"},
    {"attention", "flash_attention", "", "true=flash_attention_2 false=", true},
    {"attention", "xformers_attention", "", "true=xformers false=", true},
    {"attention", "flex_attention", "", "true=flex_attention false=", true},
    {"attention", "eager_attention", "", "true=eager false=", true},
    {"checkpointing", "gradient_checkpointing", "false", "offload*=true"},
    {"offload_activations", "gradient_checkpointing", "", "offload*=true *=", true},
    {"offload_activations", "activation_offloading", "false", "hidden_states=true false= *=true"},
    {"tuner", "adapter", "full", "lora=lora qlora=lora none=full"},
    {"lora_rank", "lora_r"},
    {"lora_targets", "lora_target_modules"},
    {"all_targets", "lora_target_linear", "false"},
    {"lora_dropout"},
    {"dora", "peft_use_dora", "false"},
    {"lora_copies", "lora_modules_to_save"},
    {"lora_parameters", "lora_target_parameters"},
    {"4bit", "load_in_4bit", "false"},
    {"4bit", "gptq", "", "false=", true},
    {"8bit", "load_in_8bit", "false"},
    {"quantize_experts", "quantize_moe_experts", "false"},
    {"double_quant", "bnb_config_kwargs", "true", "", false, "bnb_4bit_use_double_quant"},
    {"double_quant_experts", "bnb_4bit_use_double_quant", "true"},
    {"freeze_vision", "freeze_mm_modules", "false"},
    {"freeze_projector", "freeze_mm_modules", "false"},
    {"tp", "tensor_parallel_size", "1"},
    {"cp", "context_parallel_size sequence_parallel_degree", "1"},
    {"replicas", "dp_replicate_size", "1"},
    {"shards", "dp_shard_size"},
    {"fsdp_config"},
    {"fsdp_version"},
});

constexpr std::string_view kAxolotlHarmless =
    "lora_alpha lora_model_dir lora_fan_in_fan_out model_type processor_type val_set_size "
    "*_tokens tokens strict debug pad_to_sequence_len train_on_inputs group_by_length "
    "*_watchdog_* early_stopping_* revision_of_model gradient_checkpointing_kwargs "
    "liger_layer_norm liger_rope liger_rms_norm_gated sdp_attention peft_use_rslora cosine_*";

// Each of these kernels comes with a plugin, and does nothing without it.
void read_plugins(Arguments& args, Arguments& common) {
  const std::string plugins = args.has("plugins") ? args.peek("plugins")->text : "";
  const bool liger = plugins.find("LigerPlugin") != std::string::npos;
  const bool cut = plugins.find("CutCrossEntropyPlugin") != std::string::npos;
  const bool chunked = args.on("liger_fused_linear_cross_entropy");
  const bool norms = args.on("liger_rms_norm");
  const bool gates = args.on("liger_glu_activation");
  if (args.on("cut_cross_entropy", true) && cut) common.set_if_absent("chunked_loss", "true");
  if (liger && chunked) common.set_if_absent("chunked_loss", "true");
  if (liger && norms && gates) common.set_if_absent("fused_kernels", "true");
  if (std::ssize(words_of(plugins)) == (liger ? 1 : 0) + (cut ? 1 : 0)) args.pass_over("plugins");
}

void read_axolotl(const Run& run, Arguments& args, Draft& draft) {
  if (args.has("rl") || args.on("reward_model"))
    throw args.refusal(args.has("rl") ? "rl" : "reward_model", kTrainsOnRewards);
  if (args.has("diffusion"))
    throw error_at(args.place("diffusion"), "",
                   "diffusion is not modelled; plan a decoder's training");
  Arguments common = common_settings(axolotl_tool(), args);
  read_plugins(args, common);
  if (args.has("expert_parallel_size")) common.set("ep", *args.peek("expert_parallel_size"));
  // Each kind of adapter has its own width of frozen weights, and ignores the other.
  const std::string adapter = args.has("adapter") ? lower_case(args.peek("adapter")->text) : "";
  if (adapter != "qlora" && !args.on("gptq")) common.erase("4bit");
  if (adapter != "lora") common.erase("8bit");
  common.set_if_absent("tuner", "full");
  if (common.on("offload_activations")) common.set("checkpointing", {.text = "true"});
  if (common.on("all_targets"))
    common.set("lora_targets", {.text = "all-linear " + common.text("lora_targets")});
  if (!args.has("gradient_checkpointing_kwargs") && !args.has("unfrozen_parameters"))
    common.set_if_absent("reentrant", "true");
  // It loads the weights in the mixed precision. Its own FSDP 2 leaves them so.
  common.set_if_absent("loads_as_mixed", "true");
  const std::optional<Fsdp> fsdp = fsdp_of(axolotl_tool(), common);
  common.set_if_absent("fsdp_upcasts", fsdp && fsdp->version == 1 ? "true" : "false");
  import_trainer(run, common, draft);
}

// Those that `axolotl fetch deepspeed_configs` brings.
std::vector<StockConfig> axolotl_configs() {
  const auto third = [](std::string_view offload) {
    return deepspeed_json(fmt::format(
        R"({{"stage": 3, {}"overlap_comm": true, "reduce_bucket_size": "auto", )"
        R"("stage3_prefetch_bucket_size": "auto", "stage3_param_persistence_threshold": "auto", )"
        R"("max_live_parameters": 0, "max_reuse_distance": 0, )"
        R"("gather_16bit_weights_on_model_save": true}})",
        offload));
  };
  const std::string optimizer = R"("offload_optimizer": {"device": "cpu"}, )";
  const std::string parameters = R"("offload_param": {"device": "cpu"}, )";
  return {{"deepspeed", "deepspeed_configs/zero1.json",
           deepspeed_json(R"({"stage": 1, "overlap_comm": true})")},
          {"deepspeed", "deepspeed_configs/zero2.json",
           deepspeed_json(R"({"stage": 2, )" + optimizer + R"("overlap_comm": true})")},
          {"deepspeed", "deepspeed_configs/zero3.json", third("")},
          {"deepspeed", "deepspeed_configs/zero3_bf16.json", third("")},
          {"deepspeed", "deepspeed_configs/zero3_bf16_cpuoffload_params.json", third(parameters)},
          {"deepspeed", "deepspeed_configs/zero3_bf16_cpuoffload_all.json",
           third(optimizer + parameters)}};
}

}  // namespace

const Tool& axolotl_tool() {
  static const std::vector<Setting> settings = on_the_trainer(kAxolotlSettings);
  static const Tool tool{.name = "axolotl",
                         .settings = settings,
                         .harmless = kAxolotlHarmless,
                         .stock = axolotl_configs(),
                         .fsdp_form = FsdpForm::keys,
                         .fsdp_version = 1,
                         .lists_linears = true,
                         .read = read_axolotl,
                         .edits = trainer_edits,
                         .ways = trainer_ways};
  return tool;
}

}  // namespace autotune
