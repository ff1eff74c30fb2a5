// The arguments of `megatron sft` and `megatron pt`, in ms-swift 4.6. Their common names are
// Megatron's, and the Trainer's for the model and its adapters.

#include <array>

#include "src/formats/export/adapters.h"
#include "src/formats/megatron/edits.h"
#include "src/formats/megatron/import.h"
#include "src/formats/swift/shared.h"
#include "src/formats/trainer/import.h"

namespace autotune {
namespace {

constexpr auto kSwiftMegatronSettings = std::to_array<Setting>({
    {"model"},
    {"seq_len", "max_length", kLengthOfModel},
    {"seq_len", "packing_length", "", "", true},
    {"micro_batch_size", "", "1"},
    {"global_batch_size", "", "16"},
    {"packing"},
    {"labels", "num_labels"},
    {"mtp_num_layers"},
    {"dtype", "torch_dtype", "auto"},
    {"bf16", "", kAsLoaded},
    {"fp16"},
    {"fp8_format"},
    {"fp8_recipe", "", "delayed"},
    {"fp8_param_gather", "", "false"},
    {"main_grads_dtype", "", "fp32"},
    {"accumulate_allreduce_grads_in_fp32", "", "false"},
    {"attention_backend", "", "flash", "flash=flash flash_?=flash"},
    {"flash_attention_version", "attention_backend", "", "flash_3=3 flash_4=4 *=", true},
    {"masked_softmax_fusion", "", "true"},
    {"bias_dropout_fusion", "", "true"},
    {"apply_rope_fusion", "", "false"},
    {"gradient_accumulation_fusion", "", "true"},
    {"cross_entropy_loss_fusion", "", "true"},
    {"cross_entropy_fusion_impl", "", "native"},
    {"optimizer", "", "adam"},
    {"optimizer_cpu_offload", "", "false"},
    {"optimizer_offload_fraction"},
    {"use_precision_aware_optimizer", "", "false"},
    {"main_params_dtype"},
    {"exp_avg_dtype", "", "fp32"},
    {"exp_avg_sq_dtype", "", "fp32"},
    {"use_distributed_optimizer", "", "true"},
    {"use_megatron_fsdp", "", "false"},
    {"data_parallel_sharding_strategy", "", "optim_grads_params"},
    {"overlap_grad_reduce", "", "false"},
    {"overlap_param_gather", "", "false"},
    {"tensor_model_parallel_size", "", "1"},
    {"sequence_parallel", "", "false"},
    {"tp_comm_overlap", "", "false"},
    {"context_parallel_size", "", "1"},
    {"cp_comm_type", "", "p2p"},
    {"expert_model_parallel_size", "", "1"},
    {"expert_tensor_parallel_size", "", "1"},
    {"pipeline_model_parallel_size", "", "1"},
    {"num_virtual_stages_per_pipeline_rank", "virtual_pipeline_model_parallel_size"},
    {"decoder_first_pipeline_num_layers"},
    {"decoder_last_pipeline_num_layers"},
    {"account_for_embedding_in_pipeline_split", "", "false"},
    {"account_for_loss_in_pipeline_split", "", "false"},
    {"pipeline_model_parallel_layout"},
    {"recompute_granularity", "", "selective"},
    {"recompute_method"},
    {"recompute_num_layers"},
    {"recompute_modules", "", "core_attn"},
    {"moe_layer_recompute", "", "false"},
    {"moe_token_dispatcher_type", "", "alltoall"},
    {"moe_enable_deepep"},
    {"moe_grouped_gemm", "", "true"},
    {"moe_permute_fusion", "", "false"},
    {"moe_shared_expert_overlap"},
    {"moe_expert_capacity_factor"},
    {"moe_pad_expert_input_to_capacity", "", "false"},
    {"tuner", "tuner_type train_type", "full"},
    {"lora_rank", "", "8"},
    {"lora_targets", "target_modules", "all-linear"},
    {"lora_dropout", "", "0.05"},
    {"freeze_vision", "freeze_vit", "true"},
    {"freeze_projector", "freeze_aligner", "true"},
    {"freeze_language", "freeze_llm", "false"},
});

void read_swift_megatron(const Run& run, Arguments& args, Draft& draft) {
  Arguments common = swift_settings(run, args, draft);
  import_named_model(common, draft);
  import_length(common, draft);
  common.set_if_absent("seq_length", draft.text("training.seq_len"));
  const bool fp16 = common.on(
      "fp16", !common.text("dtype").ends_with("bfloat16") && common.text("dtype") != "auto");
  if (common.text("bf16", "true") == kAsLoaded)
    common.set("bf16", {.text = fp16 ? "false" : "true"});
  if (!common.on("bf16")) common.set_if_absent("fp16", fp16 ? "true" : "false");
  if (common.text("optimizer") == "muon")
    common.set("use_distributed_optimizer", {.text = "false"});
  import_adapters(common, draft);
  import_model_parts(common, draft);
  import_megatron_run(common, draft);
}

std::vector<Edit> swift_megatron_edits(const Run& run, const Job& job, const Layout& layout) {
  std::vector<Edit> edits = megatron_edits(run, job, layout);
  Changes length;
  state(length, run, "seq_len", job.training.seq_len);
  edits.insert(edits.begin(), {"seq_len", {length}});
  auto names = nlohmann::ordered_json::array();
  for (std::size_t group = 0; group < kFusedTargets.size(); ++group) {
    if ((job.training.lora.targets & kFusedTargets.at(group)) != 0)
      names.push_back(kBridgeNames.groups.at(group));
  }
  if (job.training.lora.targets == targets::all_linear) names = {"all-linear"};
  edits.push_back(adapter_edits(run, job, names).front());
  return edits;
}

// Its sequences differ in length, and tp's overlap needs buffers of one size.
std::vector<LayoutChoices> swift_megatron_ways(const Run& run, const Job& job) {
  LayoutChoices base = megatron_ways(run, job).front();
  base.tp_overlap = {false};
  base.cp_exchange = {job.model.sliding_window > 0 ? CpExchange::all_gather : CpExchange::ring};
  const Argument* flat = run.args.peek("padding_free");
  if (flat != nullptr && typed_value(flat->text) == false) base.cp = job.current.cp;
  if (job.training.optimizer == Optimizer::muon) base.dp_overlap = job.current.dp_overlap;
  std::vector<LayoutChoices> ways{base, base};
  ways[0].offload = {Offload::none};
  ways[1].offload = {Offload::optimizer};
  return ways;
}

}  // namespace

const Tool& swift_megatron_tool() {
  static const Tool tool{.name = "Megatron-SWIFT",
                         .settings = kSwiftMegatronSettings,
                         .harmless = kSwiftHarmless,
                         .counts_by_variable = true,
                         .read = read_swift_megatron,
                         .edits = swift_megatron_edits,
                         .ways = swift_megatron_ways};
  return tool;
}

}  // namespace autotune
