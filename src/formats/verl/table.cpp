#include "src/formats/verl/table.h"

#include <array>

#include "rl/defaults.h"
#include "src/formats/export/refusals.h"
#include "src/formats/rl/import.h"

namespace autotune {
namespace {

constexpr const char* kVerlActor = "actor_rollout_ref.actor.";
constexpr const char* kVerlModel = "actor_rollout_ref.model.";
constexpr const char* kVerlReference = "actor_rollout_ref.ref.";
constexpr const char* kVerlRollout = "actor_rollout_ref.rollout.";

constexpr auto kVerlUnmodelled = std::to_array<Unmodelled>({
    {"reward.reward_model.enable reward_model.enable", "false",
     "the reward model's memory and GPUs are not priced, and its time is rl.reward_s"},
    {"distillation.enabled", "false", "no teacher is priced"},
    {"*.multi_turn.enable", "false", "a sequence is generated in one turn"},
    {"algorithm.filter_groups.enable", "false", "every sequence that is generated is trained on"},
    {"*.use_remove_padding", "true", "padding is not priced"},
    {"*.pad_to_length", "false", "padding is not priced"},
    {"*.mtp.enable", "false", "no MTP layer is trained or drafts"},
    {"*.actor.entropy_coeff *.actor.calculate_entropy", "0 0.0 0.00 0.000 false",
     "the entropy's copies of the logits are not priced"},
    {"*.dynamic_context_parallel", "false", "every sequence is split over all cp ranks"},
    {"*.qat.enable *.tiled_mlp.enabled *.use_prefix_grouper *.freeze_vision_tower", "false",
     "it is priced as off"},
    {"*.router_replay.mode", "disabled", "the recorded routes are not priced"},
    {"actor_rollout_ref.rollout.enforce_eager", "false", "the engine is priced with CUDA graphs"},
    {"actor_rollout_ref.rollout.enable_chunked_prefill", "true", "it is priced as on"},
    {"*.rollout.disaggregation.enabled", "false", kNoOtherEngine},
    {"*.rollout.*update_weights_bucket_megabytes", "2048", "the usual buckets are priced"},
    {"*.override_transformer_config.moe_shared_expert_overlap", "false", "it is priced as off"},
});

void add_verl_batches(RlTable& table, bool one_step) {
  table.policy
      .add("", {{"algorithm", "algorithm.adv_estimator", "ppo", "gae=ppo grpo=grpo *=grpo"},
                {"algorithm", "critic.enable", "", "true=ppo false=grpo", true},
                {"algorithm", "-algorithm", "", "", true},
                {"kl_in_reward", "algorithm.use_kl_in_reward", "false"},
                {"old_logprobs", "algorithm.rollout_correction.bypass_mode",
                 one_step ? "false" : "true", kInverted},
                {"nodes", "trainer.nnodes", "1"},
                {"node_gpus", "trainer.n_gpus_per_node", "8"},
                {"prompts", "data.train_batch_size", "1024"},
                {"max_prompt", "data.max_prompt_length", "512"},
                {"max_response", "data.max_response_length", "512"}})
      .add(one_step ? "rollout." : kVerlRollout,
           {{"engine_nodes", "nnodes", one_step ? "1" : ""},
            {"engine_node_gpus", "n_gpus_per_node", one_step ? "8" : ""}})
      .add(kVerlModel, {{"model", "path"}, {"chunked_loss", "use_fused_kernels", "false"}})
      .add(kVerlActor, {{"reference", "use_kl_loss", "false"},
                        {"update_prompts", "ppo_mini_batch_size", "256"},
                        {"epochs", "ppo_epochs", "1"},
                        {"packing", "use_dynamic_bsz", "false"},
                        {"gpu_tokens", "ppo_max_token_len_per_gpu", "16384"},
                        {"micro_batch_size", "ppo_micro_batch_size_per_gpu"}});
  for (const auto& [role, section] : {std::pair{Follower::Role::forward_passes, kVerlRollout},
                                      {Follower::Role::reference, kVerlReference}}) {
    table.follower(role)
        .follow(section, {{"packing", "log_prob_use_dynamic_bsz"},
                          {"gpu_tokens", "log_prob_max_token_len_per_gpu"}})
        .add(section, {{"micro_batch_size", "log_prob_micro_batch_size_per_gpu"}});
  }
  table.follower(Follower::Role::forward_passes)
      .follow(kVerlRollout, {{"max_prompt", "prompt_length"}, {"max_response", "response_length"}});
  // The critic updates with the budget of its forward passes, and not with the one in its config.
  table.follower(Follower::Role::critic)
      .add("critic.", {{"gpu_tokens", "ppo_infer_max_token_len_per_gpu", "32768"}});
  table.follower(Follower::Role::critic)
      .add("critic.", {{"gpu_tokens", "ppo_max_token_len_per_gpu", "32768"}})
      .follow("critic.", {{"model", "model.path"},
                          {"packing", "use_dynamic_bsz"},
                          {"micro_batch_size", "ppo_micro_batch_size_per_gpu"},
                          {"update_prompts", "ppo_mini_batch_size"},
                          {"epochs", "ppo_epochs"}});
}

void add_verl_engine(Rows& rows, const std::string& engine, bool one_step) {
  const bool sglang = engine == "sglang";
  rows.add(kVerlRollout, {{"engine", "name"},
                          {"samples", "n", "1"},
                          {"engine_tp", "tensor_model_parallel_size", "2"},
                          {"engine_dp", "data_parallel_size", "1"},
                          {"engine_ep", "expert_parallel_size", "1"},
                          {"memory_fraction", "gpu_memory_utilization", "0.5"},
                          {"sleep", "free_cache_engine", one_step ? "false" : "true"},
                          {"engine_length", "max_model_len"},
                          {"engine_dtype", "dtype", "bfloat16"},
                          {"engine_weights", "quantization"},
                          {sglang ? "server_batch" : "max_batch", "max_num_seqs", "256"}});
  const std::string own = fmt::format("{}engine_kwargs.{}.", kVerlRollout, engine);
  if (engine != "trtllm") rows.add(own, {{"engine_cache", "kv_cache_dtype"}});
  if (sglang) {
    rows.add(own, {{"server_prefill", "chunked_prefill_size"},
                   {"dp_attention", "enable_dp_attention", "false"},
                   {"dp_head", "enable_dp_lm_head", "false"},
                   {"dense_tp", "moe_dense_tp_size"},
                   {"token_exchange", "moe_a2a_backend"}});
  } else {
    rows.add(kVerlRollout, {{"max_prefill", "max_num_batched_tokens", "8192"}});
  }
}

void add_verl_offloads(Rows& rows, const std::string& section) {
  rows.add(section, {{"offload_weights", "param_offload", "false"},
                     {"offload_optimizer", "optimizer_offload", "false"}});
}

void add_verl_megatron(Rows& rows, const std::string& role, const std::string& model) {
  add_verl_offloads(rows, role + "megatron.");
  rows.add(role + "megatron.",
           {{"tensor_model_parallel_size", "", "1"},
            {"pipeline_model_parallel_size", "", "1"},
            {"num_virtual_stages_per_pipeline_rank", "virtual_pipeline_model_parallel_size"},
            {"context_parallel_size", "", "1"},
            {"expert_model_parallel_size", "", "1"},
            {"expert_tensor_parallel_size"},
            {"sequence_parallel", "", "true"},
            {"use_distributed_optimizer", "", "true"},
            {"use_megatron_fsdp", "", "false"},
            {"fp16", "dtype", "false", "float16=true bfloat16=false"}})
      .add(role + "megatron.override_ddp_config.",
           {{"overlap_grad_reduce", "", "false"},
            {"overlap_param_gather", "", "false", "", true},
            {"grad_reduce_in_bf16", "grad_reduce_in_fp32", "false", kInverted},
            {"data_parallel_sharding_strategy"}})
      .add(role + "megatron.override_transformer_config.",
           {{"decoder_first_pipeline_num_layers", "num_layers_in_first_pipeline_stage"},
            {"decoder_last_pipeline_num_layers", "num_layers_in_last_pipeline_stage"},
            {"account_for_embedding_in_pipeline_split", "", "false"},
            {"account_for_loss_in_pipeline_split", "", "false"},
            {"pipeline_model_parallel_layout"},
            {"cp_comm_type"},
            {"cpu_offloading", "", "false"},
            {"cpu_offloading_num_layers"},
            {"recompute_granularity"},
            {"recompute_method"},
            {"recompute_num_layers"},
            {"recompute_modules", "", "core_attn"},
            {"attention_backend", "", "flash"},
            {"fp8_format", "fp8"},
            {"fp8_recipe"},
            {"apply_rope_fusion", "", "true"},
            {"bias_swiglu_fusion", "bias_activation_fusion", "true"},
            {"bias_dropout_fusion", "", "true"},
            {"gradient_accumulation_fusion"},
            {"moe_permute_fusion", "", "true"},
            {"moe_grouped_gemm", "", "true"},
            {"moe_token_dispatcher_type", "", "alltoall"},
            {"moe_flex_dispatcher_backend"},
            {"moe_enable_deepep", "", "false", "", true},
            {"moe_expert_capacity_factor"},
            {"moe_pad_expert_input_to_capacity", "", "false"}})
      .add(role + "optim.", {{"optimizer", "", "adam"},
                             {"use_precision_aware_optimizer", "", "false"},
                             {"exp_avg_dtype", "", "fp32"},
                             {"exp_avg_sq_dtype", "", "fp32"}})
      .add(role + "optim.override_optimizer_config.",
           {{"use_precision_aware_optimizer", "", "", "", true},
            {"optimizer_cpu_offload", "", "false"},
            {"optimizer_offload_fraction"},
            {"overlap_cpu_optimizer_d2h_h2d", "", "false", "", true}})
      .add(model + "lora.", {{"own_rank", "rank", "0"},
                             {"lora_targets", "target_modules", "all-linear"},
                             {"lora_dropout", "dropout", "0.0"}});
}

// The role's own size of a cp group wins, unless it is 1.
void add_verl_sharding(Rows& rows, const std::string& role, const std::string& fsdp) {
  rows.add(fsdp, {{"cp", "ulysses_sequence_parallel_size", "1"},
                  {"shards", "fsdp_size", "-1"},
                  {"reshard", "reshard_after_forward", "true"},
                  {"dtype", "model_dtype", "float32",
                   "float32=float32 fp32=float32 bfloat16=bfloat16 bf16=bfloat16"},
                  {"compute_dtype", "mixed_precision.param_dtype", "bfloat16"}})
      .add(role, {{"cp", "ulysses_sequence_parallel_size", "", "1=", true}});
}

void add_verl_modules(Rows& rows, const std::string& model) {
  rows.add(model, {{"checkpointing", "enable_gradient_checkpointing", "true"},
                   {"offload_activations", "enable_activation_offload", "false"},
                   {"own_rank", "lora_rank", "0"},
                   {"lora_targets", "target_modules", "all-linear"}});
}

void add_verl_fsdp(Rows& rows, const std::string& role, const std::string& fsdp,
                   const std::string& model) {
  add_verl_offloads(rows, fsdp);
  add_verl_sharding(rows, role, fsdp);
  add_verl_modules(rows, model);
  rows.add(fsdp, {{"offload_state", "offload_policy", "false"},
                  {"reduce_dtype", "mixed_precision.reduce_dtype", "float32"}})
      .add(role, {{"fsdp_version", "strategy", "1", "fsdp=1 fsdp2=2"},
                  {"optim", "optim.optimizer", "AdamW"},
                  {"fused_optimizer", "optim.override_optimizer_config.fused", "false"}})
      .add(model, {{"liger", "use_liger", "false"},
                   {"attention", "override_config.attn_implementation", "flash_attention_2"}});
}

void add_verl_veomni(Rows& rows, const std::string& role, const std::string& model) {
  add_verl_offloads(rows, role + "veomni.");
  add_verl_modules(rows, model);
  rows.add(role + "veomni.", {{"cp", "ulysses_parallel_size", "1"},
                              {"ep", "expert_parallel_size", "1"},
                              {"shards", "fsdp_size", "-1"},
                              {"reshard", "enable_full_shard", "true"},
                              {"offload_state", "enable_fsdp_offload", "false"},
                              {"attention", "attn_implementation", "flash_attention_2"}})
      .add(role, {{"optim", "optim.optimizer", "adamw"}});
}

void add_verl_trainers(RlTable& table, VerlBackEnd back_end) {
  Rows& reference = table.follower(Follower::Role::reference);
  Rows& critic = table.follower(Follower::Role::critic);
  const std::string own = kVerlReference;
  if (back_end == VerlBackEnd::fsdp) {
    add_verl_fsdp(table.policy, kVerlActor, kVerlActor + std::string("fsdp_config."), kVerlModel);
    add_verl_fsdp(critic, "critic.", "critic.fsdp.", "critic.model.");
    return add_verl_sharding(reference, own, own + "fsdp_config.");
  }
  if (back_end == VerlBackEnd::veomni) {
    add_verl_veomni(table.policy, kVerlActor, kVerlModel);
    add_verl_veomni(critic, "critic.", "critic.model.");
    reference.follow(
        own + "veomni.",
        {{"cp", "ulysses_parallel_size"}, {"ep", "expert_parallel_size"}, {"shards", "fsdp_size"}});
    return;
  }
  add_verl_megatron(table.policy, kVerlActor, kVerlModel);
  add_verl_megatron(critic, "critic.", "critic.model.");
  table.policy.add(own, {{"offload_reference", "megatron.param_offload", kAsTheActor}});
  reference
      .follow(own + "megatron.",
              {{"tensor_model_parallel_size"},
               {"pipeline_model_parallel_size"},
               {"num_virtual_stages_per_pipeline_rank", "virtual_pipeline_model_parallel_size"},
               {"context_parallel_size"},
               {"expert_model_parallel_size"},
               {"expert_tensor_parallel_size"}})
      .add(own + "megatron.", {{"sequence_parallel", "", "true"},
                               {"fp16", "dtype", "false", "float16=true bfloat16=false"}});
}

}  // namespace

RlTable verl_table(VerlBackEnd back_end, const std::string& engine, bool one_step) {
  RlTable table{
      .library = RlLibrary::verl,
      .framework = back_end == VerlBackEnd::megatron ? Framework::megatron : Framework::fsdp,
      .unmodelled = kVerlUnmodelled};
  add_verl_batches(table, one_step);
  add_verl_engine(table.policy, engine, one_step);
  add_verl_trainers(table, back_end);
  return table;
}

void check_for_verl(const Job& job) {
  constexpr Refusals kVerl{"verl"};
  const Rl rl = with_defaults(job.rl.value(), job.training);
  kVerl.require(rl.algorithm != RlAlgorithm::ppo || rl.packing == true, "rl.packing",
                "its critic always packs its micro-batches; set it to true");
  kVerl.require(rl.rollout.pp <= 1, "rl.rollout.pp", "its engines have no pipeline; set it to 1");
  kVerl.require(
      job.training.global_batch % rl.samples_per_prompt == 0, "training.global_batch",
      fmt::format("it counts an update in prompts; use a multiple of {}", rl.samples_per_prompt));
}

}  // namespace autotune
