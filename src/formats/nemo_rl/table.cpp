#include "src/formats/nemo_rl/table.h"

#include <array>

#include "rl/defaults.h"
#include "src/formats/export/refusals.h"
#include "src/formats/rl/import.h"

namespace autotune {
namespace {

constexpr auto kNemoUnmodelled = std::to_array<Unmodelled>({
    {"env.reward_model.enabled", "false",
     "the reward model's memory and GPUs are not priced, and its time is rl.reward_s"},
    {"on_policy_distillation.enabled", "false", "no teacher is priced"},
    {"*.max_rollout_turns", "1", "a sequence is generated in one turn"},
    {"env.should_use_nemo_gym", "false", "a sequence is generated in one turn, without tools"},
    {"*.use_dynamic_sampling", "false", "every sequence that is generated is trained on"},
    {"*.max_trajectory_age_steps", "1", "the engine is priced as one step ahead"},
    {"policy.draft.enabled *.mtp_num_layers", "false 0", "no draft model or MTP layer is priced"},
    {"policy.logprob_chunk_size *.defer_fp32_logits", "false",
     "the logits are priced whole, in fp32"},
    {"policy.offload_optimizer_for_logprob *.fine_grained_activation_offloading "
     "*.moe_shared_expert_overlap policy.router_replay.enabled",
     "false", "it is priced as off"},
    {"*.cuda_graph_impl", "none", "the trainer is priced without CUDA graphs"},
    {"*.custom_parallel_plan", "", "the usual split of each layer is priced"},
    {"policy.hf_config_overrides.* policy.quant_cfg", "",
     "the model is priced as its config has it"},
    {"*.enforce_eager *.disable_cuda_graph", "false", "the engine is priced with CUDA graphs"},
    {"*.speculative_config.* *.num_*_layers_in_bf16", "0", kNoOtherEngine},
});

void add_nemo_megatron(Rows& rows, const std::string& role) {
  const std::string own = role + "megatron_cfg.";
  rows.add(role, {{"fp16", "precision", "false", "float16=true bfloat16=false"}})
      .add(own, {{"tensor_model_parallel_size", "", "1"},
                 {"pipeline_model_parallel_size", "", "1"},
                 {"context_parallel_size", "", "1"},
                 {"expert_model_parallel_size", "", "1"},
                 {"expert_tensor_parallel_size", "", "1"},
                 {"sequence_parallel", "", "false"},
                 {"decoder_first_pipeline_num_layers", "num_layers_in_first_pipeline_stage"},
                 {"decoder_last_pipeline_num_layers", "num_layers_in_last_pipeline_stage"},
                 {"checkpointing", "activation_checkpointing", "false"},
                 {"recompute_granularity", "", "full"},
                 {"recompute_modules"},
                 {"attention_backend"},
                 {"apply_rope_fusion", "", "true"},
                 {"bias_swiglu_fusion", "bias_activation_fusion", "true"},
                 {"gradient_accumulation_fusion"},
                 {"moe_permute_fusion", "", "true"},
                 {"moe_grouped_gemm", "", "true"},
                 {"moe_token_dispatcher_type", "", "alltoall"},
                 {"moe_flex_dispatcher_backend"},
                 {"moe_enable_deepep", "", "false"},
                 {"use_fp8", "fp8_cfg.enabled", "false"},
                 {"fp8_format", "fp8_cfg.fp8", "e4m3"},
                 {"fp8_recipe", "fp8_cfg.fp8_recipe", "blockwise"},
                 {"fp8_param_gather", "fp8_cfg.fp8_param", "false"}})
      .add(own + "model_overrides.", {{"account_for_embedding_in_pipeline_split", "", "false"},
                                      {"account_for_loss_in_pipeline_split", "", "false"},
                                      {"pipeline_model_parallel_layout"},
                                      {"cp_comm_type"},
                                      {"cpu_offloading", "", "false"},
                                      {"cpu_offloading_num_layers"},
                                      {"bias_dropout_fusion", "", "true"}})
      .add(own + "optimizer.", {{"optimizer", "", "adam"},
                                {"use_distributed_optimizer", "", "true"},
                                {"use_precision_aware_optimizer", "", "true"},
                                {"optimizer_cpu_offload", "", "false"},
                                {"optimizer_offload_fraction", "", "0.0"},
                                {"overlap_cpu_optimizer_d2h_h2d", "", "false", "", true}})
      .add(own + "distributed_data_parallel_config.",
           {{"grad_reduce_in_bf16", "grad_reduce_in_fp32", "true", kInverted},
            {"overlap_grad_reduce", "", "true"},
            {"overlap_param_gather", "", "true"}});
}

// Adam without foreach copies no moment, like the fused one, and takes tensors of any mesh.
void add_nemo_dtensor(Rows& rows, const std::string& role) {
  rows.add(role, {{"compute_dtype", "precision", "bfloat16"},
                  {"optim", "optimizer.name"},
                  {"fused_optimizer", "optimizer.kwargs.fused", "", "", true},
                  {"foreach", "optimizer.kwargs.foreach", "true"}})
      .add(role + "dtensor_cfg.", {{"tp", "tensor_parallel_size", "1"},
                                   {"cp", "context_parallel_size", "1"},
                                   {"ep", "expert_parallel_size", "1"},
                                   {"replicas", "dp_replicate_size", "1"},
                                   {"sequence_parallel", "", "false"},
                                   {"checkpointing", "activation_checkpointing", "false"},
                                   {"offload_state", "cpu_offload", "false"}});
}

void add_nemo_trainer(Rows& rows, const std::string& role, const NemoKind& kind) {
  const std::string budget = role + (kind.pads ? "dynamic_batching." : "sequence_packing.");
  rows.add(role, {{"model", "model_name"},
                  {"seq_len", "max_total_sequence_length"},
                  {"global_batch_size", "train_global_batch_size"},
                  {"micro_batch_size", "train_micro_batch_size"},
                  {"pad_multiple", "make_sequence_length_divisible_by"}})
      .add(budget, {{"packing", "enabled", "false"}, {"group_tokens", "train_mb_tokens"}});
  kind.megatron ? add_nemo_megatron(rows, role) : add_nemo_dtensor(rows, role);
}

void add_nemo_generation(Rows& rows, const NemoKind& kind) {
  const std::string own = "policy.generation.";
  rows.add(kind.algorithm + '.',
           {{"prompts", "num_prompts_per_step"},
            {"samples", "num_generations_per_prompt"},
            {"no_reference", "skip_reference_policy_logprobs_calculation", "false"}})
      .add(fmt::format("{0}.async_{0}.", kind.algorithm), {{"ahead", "enabled", "false"}})
      .add("loss_fn.", {{"reference", "reference_policy_kl_penalty", "true",
                         "0.01=true *[1-9]*=true 0=false *=false"},
                        {"old_logprobs", "force_on_policy_ratio", "true", kInverted},
                        {"corrects", "use_importance_sampling_correction", "false"}})
      .add(own, {{"max_response", "max_new_tokens"},
                 {"split", "colocated.enabled", "false", kInverted},
                 {"engine_nodes", "colocated.resources.num_nodes"},
                 {"engine_node_gpus", "colocated.resources.gpus_per_node"}});
  if (kind.algorithm == "ppo") rows.add("ppo.", {{"epochs", "ppo_epochs"}});
  if (kind.sglang) {
    rows.add(own + "sglang_cfg.", {{"engine_width", "sglang_server_config.num_gpus_per_engine"},
                                   {"serving_gpus", "sglang_server_config.num_gpus"},
                                   {"engine_ranks", "tp_size"},
                                   {"engine_dp", "dp_size", "1"},
                                   {"engine_ep", "ep_size", "1"},
                                   {"dp_attention", "enable_dp_attention", "false"},
                                   {"memory_fraction", "mem_fraction_static"},
                                   {"engine_length", "context_length"},
                                   {"server_batch", "max_running_requests"},
                                   {"server_prefill", "chunked_prefill_size"},
                                   {"engine_cache", "kv_cache_dtype", "auto"}});
    return;
  }
  rows.add(own + "vllm_cfg.", {{"engine_tp", "tensor_parallel_size", "1"},
                               {"engine_pp", "pipeline_parallel_size", "1"},
                               {"engine_ep", "expert_parallel_size", "1"},
                               {"memory_fraction", "gpu_memory_utilization", "0.6"},
                               {"engine_length", "max_model_len"},
                               {"engine_weights", "precision"},
                               {"engine_cache", "kv_cache_dtype", "auto"},
                               {"async_engine", "", "false"}})
      .add(own + "vllm_kwargs.",
           {{"max_batch", "max_num_seqs"}, {"max_prefill", "max_num_batched_tokens"}});
}

}  // namespace

RlTable nemo_table(const NemoKind& kind) {
  RlTable table{.library = RlLibrary::nemo_rl,
                .framework = kind.megatron ? Framework::megatron : Framework::fsdp,
                .unmodelled = kNemoUnmodelled};
  Rows& rows = table.policy;
  rows.add("", {{"algorithm", "-algorithm"}})
      .add("cluster.", {{"all_nodes", "num_nodes", "1"}, {"all_node_gpus", "gpus_per_node", "1"}});
  add_nemo_trainer(rows, "policy.", kind);
  rows.add(kind.megatron ? "policy.megatron_cfg.peft." : "policy.dtensor_cfg.lora_cfg.",
           {{"tuner", "enabled", "full", "true=lora false=full"},
            {"lora_rank", "dim", "8"},
            {"lora_targets", "target_modules"},
            {"lora_dropout", "dropout", "0.0"}});
  if (kind.megatron) {
    rows.add("policy.megatron_cfg.", {{"chunked_loss", "use_fused_linear_logprobs", "false"}});
  } else {
    rows.add("policy.dtensor_cfg.lora_cfg.", {{"all_targets", "match_all_linear", "true"}});
  }
  if (kind.algorithm == "dpo") return table;
  add_nemo_generation(rows, kind);
  table.follower(Follower::Role::forward_passes)
      .add("policy.", {{"micro_batch_size", "logprob_batch_size"},
                       {"group_tokens", kind.pads ? "dynamic_batching.logprob_mb_tokens"
                                                  : "sequence_packing.logprob_mb_tokens"}});
  add_nemo_trainer(table.follower(Follower::Role::critic), "value.", kind);
  table.follower(Follower::Role::critic)
      .add("value.", {{"group_tokens", "sequence_packing.logprob_mb_tokens"}});
  return table;
}

void check_for_nemo(const Job& job, const Layout& layout) {
  constexpr Refusals kNemo{"NeMo-RL"};
  const Training& training = job.training;
  const Rl rl = with_defaults(job.rl.value(), training);
  const bool megatron = training.framework == Framework::megatron;
  const bool packs = rl.packing == true;
  const bool split = rl.placement == RlPlacement::split;
  const bool ppo = rl.algorithm == RlAlgorithm::ppo;
  kNemo.require(layout.vpp == 1, "layout.vpp", "it does not interleave a pipeline; set it to 1");
  kNemo.require(layout.cp == 1 || packs == megatron, "layout.cp",
                "it needs packing on Megatron, and excludes it on DTensor; set it to 1");
  kNemo.require(megatron || !ppo || (!packs && layout.cp == 1), packs ? "rl.packing" : "layout.cp",
                "its critic on DTensor has neither; plan with rl.packing: false and cp: 1");
  kNemo.require(training.loss != Loss::chunked ||
                    (!packs && layout.cp == 1 && (!layout.dp_overlap || !megatron)),
                "training.loss",
                "its chunked loss excludes packing, cp and dp_overlap; leave it out");
  kNemo.require(!megatron || training.precision != Precision::fp16, "training.precision",
                "its Megatron configs are for bf16; use that");
  if (rl.algorithm == RlAlgorithm::dpo) return;
  kNemo.require(rl.old_logprobs == true || (rl.rollouts == training.global_batch && !ppo),
                "rl.old_logprobs",
                "it does without them only in GRPO with one update; leave it out");
  kNemo.require(!split || rl.rollout.engine == Engine::vllm, "rl.placement",
                "only vLLM generates on GPUs of its own; use colocated");
  kNemo.require(
      rl.rollout.kv_precision != KvPrecision::fp8 ||
          (rl.rollout.weight_precision == WeightPrecision::fp8 && megatron && !split &&
           layout.pp == 1),
      "rl.rollout.kv_precision",
      "fp8 needs fp8 weights, and a colocated trainer on Megatron without pp; leave it out");
}

}  // namespace autotune
