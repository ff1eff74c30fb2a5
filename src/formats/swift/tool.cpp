// The arguments of `swift sft` and `swift pt`, in ms-swift 4.6.

#include "src/formats/import/tool.h"

#include <array>

#include "src/formats/swift/shared.h"
#include "src/formats/trainer/import.h"
#include "src/shell/words.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

constexpr auto kSwiftSettings = std::to_array<Setting>({
    {"model"},
    {"seq_len", "max_length", kLengthOfModel},
    {"seq_len", "packing_length", "", "", true},
    {"micro_batch", "per_device_train_batch_size", "1"},
    {"eval_batch", "per_device_eval_batch_size", "1"},
    {"accumulation", "gradient_accumulation_steps", kUpToSixteen},
    {"packing"},
    {"labels", "num_labels"},
    {"dtype", "torch_dtype", "auto"},
    {"bf16", "", kAsLoaded},
    {"fp16"},
    {"optim", "", "adamw_torch_fused"},
    {"attention", "attn_impl", "sdpa", "flash_attn=flash_attention_2"},
    {"liger", "use_liger_kernel", "false"},
    {"checkpointing", "gradient_checkpointing", "true"},
    {"tuner", "tuner_type train_type", "lora"},
    {"lora_rank", "", "8"},
    {"lora_targets", "target_modules", "all-linear"},
    {"lora_dropout", "", "0.05"},
    {"dora", "use_dora", "false"},
    {"lora_parameters", "target_parameters"},
    {"lora_copies", "modules_to_save"},
    {"bits", "quant_bits"},
    {"quant_method"},
    {"quant_storage", "bnb_4bit_quant_storage"},
    {"double_quant", "bnb_4bit_use_double_quant", "true"},
    {"freeze_vision", "freeze_vit", "true"},
    {"freeze_projector", "freeze_aligner", "true"},
    {"freeze_language", "freeze_llm", "false"},
    {"tp", "deepspeed_autotp_size", "", "", true},
    {"cp", "sequence_parallel_size", "1"},
    {"dispatch_batches", "accelerator_config", "auto", "", false, "dispatch_batches"},
});

void read_swift(const Run& run, Arguments& args, Draft& draft) {
  Arguments common = swift_settings(run, args, draft);
  const Argument* visible = args.peek("$CUDA_VISIBLE_DEVICES");
  const Argument* launched = args.peek("world_size");
  const int nodes = args.has("$NNODES") ? 0 : 1;
  if (visible != nullptr && launched != nullptr && nodes == 1 &&
      std::ssize(words_of(visible->text, ", ")) > whole_number(launched->text).value_or(0)) {
    draft.leave_out(
        "CUDA_VISIBLE_DEVICES has more GPUs than there are processes",
        "each process is priced on one GPU, and not with its layers spread over several");
  }
  // It turns fp16 on for any weights but those in bf16.
  const std::string dtype = common.text("dtype");
  if ((dtype == "float32" || dtype == "float16") && common.text("bf16") != kAsLoaded &&
      common.on("bf16") && !common.has("fp16"))
    throw common.refusal("bf16", "is on beside the fp16 that torch_dtype implies; add fp16 false");
  if (!common.has("quant_method")) common.erase("bits");
  common.set_if_absent("reentrant_alone", "true");
  import_trainer(run, common, draft);
}

std::vector<StockConfig> swift_configs() {
  const auto lower = [](int stage, std::string_view offload) {
    return deepspeed_json(fmt::format(
        R"({{"stage": {}, {}"overlap_comm": false, "allgather_bucket_size": 200000000, )"
        R"("reduce_bucket_size": 200000000}})",
        stage, offload));
  };
  return {{"deepspeed", "zero0", lower(0, "")},
          {"deepspeed", "zero1", lower(1, "")},
          {"deepspeed", "zero2", lower(2, "")},
          {"deepspeed", "zero3", stage_three_json(false)},
          {"deepspeed", "zero2_offload", lower(2, kOffloadedOptimizer)},
          {"deepspeed", "zero3_offload", stage_three_json(true)},
          {"fsdp", "fsdp2",
           R"({"fsdp": "full_shard auto_wrap", "fsdp_config": {"fsdp_version": 2, )"
           R"("reshard_after_forward": true, "auto_wrap_policy": "TRANSFORMER_BASED_WRAP", )"
           R"("cpu_ram_efficient_loading": true, "state_dict_type": "SHARDED_STATE_DICT", )"
           R"("activation_checkpointing": true}})"}};
}

}  // namespace

Arguments swift_settings(const Run& run, Arguments& args, Draft& draft) {
  if (args.has("rlhf_type")) throw args.refusal("rlhf_type", kTrainsOnRewards);
  if (run.script.empty() &&
      (args.has("infer_backend") || args.has("stream") || args.has("sampler_type")))
    throw error_at(run.settings, "",
                   "this runs a model, and trains none; name a training's config");
  Arguments common = common_settings(*run.tool, args);
  const std::string task = args.text("task_type", "causal_lm");
  if (task == "embedding" || task.ends_with("reranker"))
    draft.leave_out(args, "task_type",
                    "each sample is priced as one sequence, however many texts it has");
  if (task == "embedding" || task == "reranker") common.set_if_absent("labels", "1");
  // A config may hold the launcher's variables.
  const Argument* variables = args.peek("env");
  const auto count = [variables](const char* name) {
    const DocNode* entry =
        variables == nullptr || !variables->tree ? nullptr : variables->tree->find(name);
    return entry == nullptr ? 0 : Value(*entry, name).integer({1, 1 << 10});
  };
  if (count("NPROC_PER_NODE") > 0)
    common.set_if_absent("world_size",
                         std::to_string(count("NPROC_PER_NODE") * std::max(1, count("NNODES"))));
  return common;
}

const Tool& swift_tool() {
  static const std::vector<Setting> settings = on_the_trainer(kSwiftSettings);
  static const Tool tool{.name = "ms-swift",
                         .settings = settings,
                         .harmless = kSwiftHarmless,
                         .stock = swift_configs(),
                         .has_every_stage = true,
                         .fsdp_form = FsdpForm::nested,
                         .counts_by_variable = true,
                         .lists_linears = true,
                         .read = read_swift,
                         .edits = trainer_edits,
                         .ways = trainer_ways};
  return tool;
}

}  // namespace autotune
