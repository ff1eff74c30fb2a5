// A script that starts slime 0.3. Beside its own flags it has Megatron's, and SGLang's behind
// --sglang-.

#include <algorithm>
#include <array>

#include "src/formats/megatron/import.h"
#include "src/formats/rl/edits.h"
#include "src/formats/rl/import.h"
#include "src/formats/rl/statements.h"
#include "src/formats/trainer/import.h"

namespace autotune {
namespace {

constexpr std::string_view kSlimeHarmless =
    "-* *_key rollout_s* rollout_t* rollout_health_* num_rollout rm_* *_rm_path *reward* kl_* "
    "eps_* "
    "value_clip gamma lambd *tis* *advantage* *_normalization entropy_coef "
    "n_samples_per_eval_prompt "
    "use_wandb disable_wandb* use_tensorboard tb_* use_fault_tolerance ci_* model_name ref_* "
    "num_gpus_per_node sglang_server_concurrency sglang_watchdog_timeout sglang_router_* *_dropout";

constexpr auto kSlimeUnmodelled = std::to_array<Unmodelled>({
    {"over_sampling_batch_size dynamic_sampling_filter_path partial_rollout", "",
     "every sequence that is generated is trained on"},
    {"custom_generate_function_path rollout_function_path", "",
     "a sequence is generated in one turn"},
    {"enable_mtp_training sglang_speculative_algorithm", "", "no MTP layer is trained or drafts"},
    {"use_opd keep_old_actor", "", "no other copy of the model is priced"},
    {"no_offload_train no_offload_rollout release_train", "", "whichever waits is on the host"},
    {"log_probs_chunk_size recompute_loss_function", "", "the logits are priced whole"},
    {"megatron_config_path custom_config_path sglang_config", "", "that file is not read"},
    {"only_train_params_name_list freeze_params_name_list", "", "every weight is trained"},
    {"use_routing_replay use_rollout_routing_replay", "", "the recorded routes are not priced"},
    {"prefill_num_servers rollout_external_engine_addrs", "", kNoOtherEngine},
});

RlTable slime_table() {
  RlTable table{.library = RlLibrary::slime, .unmodelled = kSlimeUnmodelled};
  table.policy
      .add("", {{"model", "hf_checkpoint"},
                {"algorithm", "advantage_estimator", "grpo", "ppo=ppo grpo=grpo *=grpo"},
                {"reference", "use_kl_loss", "false"},
                {"kl_in_reward", "kl_coef", "false", "*[1-9]*=true 0=false *=false"},
                {"nodes", "actor_num_nodes", "1"},
                {"node_gpus", "actor_num_gpus_per_node", "8"},
                {"engine_gpus", "rollout_num_gpus"},
                {"prompts", "rollout_batch_size"},
                {"samples", "n_samples_per_prompt", "1"},
                {"updates", "num_steps_per_rollout", "", "", true},
                {"global_batch_size"},
                {"seq_len", "rollout_max_context_len", "", "", true},
                {"max_prompt", "rollout_max_prompt_len"},
                {"max_response", "rollout_max_response_len"},
                {"packing", "use_dynamic_batch_size", "false"},
                {"gpu_tokens", "max_tokens_per_gpu"},
                {"micro_batch_size", "", "1"},
                {"engine_width", "rollout_num_gpus_per_engine", "1"}})
      .add("sglang_", {{"engine_dp", "dp_size data_parallel_size", "1"},
                       {"engine_pp", "pp_size pipeline_parallel_size", "1"},
                       {"engine_ep", "ep_size expert_parallel_size", "1"},
                       {"dp_attention", "enable_dp_attention", "false"},
                       {"dp_head", "enable_dp_lm_head", "false"},
                       {"dense_tp", "moe_dense_tp_size"},
                       {"token_exchange", "moe_a2a_backend"},
                       {"memory_fraction", "mem_fraction_static"},
                       {"server_batch", "max_running_requests"},
                       {"server_prefill", "chunked_prefill_size"},
                       {"engine_weights", "quantization"},
                       {"engine_cache", "kv_cache_dtype"}});
  table.follower(Follower::Role::forward_passes)
      .follow("", {{"gpu_tokens", "log_probs_max_tokens_per_gpu"}});
  return table;
}

// The checkpoint's config is what both the trainer and the engine hold, but is seldom at hand.
void import_slime_model(Arguments& common, Draft& draft) {
  try {
    import_named_model(common, draft);
    common.set("overrides_recipe", {});
  } catch (const Error&) {
    if (!common.has("num_layers")) throw;
  }
  try {
    import_model(common, draft);
  } catch (const Error& error) {
    throw Error(error.key(), fmt::format("{}, or --set model=PATH", error.what()), error.kind());
  }
}

// With one update and no KL term in the reward, that update's own forward pass gives them.
bool computes_old_logprobs(Arguments& common) {
  const bool one_update = common.has("global_batch_size")
                              ? common.count("global_batch_size") ==
                                    1.0 * common.size("prompts") * common.size("samples")
                              : common.size("updates") == 1;
  if (common.on("get_mismatch_metrics")) return true;
  return !common.on("use_rollout_logprobs") &&
         (!one_update || common.on("kl_in_reward") || common.text("algorithm") == "ppo");
}

void read_slime(const Run& /*run*/, Arguments& args, Draft& draft) {
  if (args.text("loss_type", "policy_loss") != "policy_loss")
    throw args.refusal("loss_type", "is not read, as only a policy's loss is; write a job by hand");
  args.choice("train_backend", {"megatron"});
  const RlTable table = slime_table();
  const Arguments own = common_settings(table.policy.all(), args);
  Arguments common = args;
  for (const auto& [name, setting] : own.all()) common.set_as_named(name, setting);
  import_slime_model(common, draft);
  common.set("engine", {.text = "sglang"});
  common.set("use_distributed_optimizer", {});
  if (common.on("allgather_cp")) common.set("cp_comm_type", {.text = "all_gather"});
  common.set_if_absent("moe_token_dispatcher_type", "alltoall");
  common.set("old_logprobs", {.text = computes_old_logprobs(common) ? "true" : "false"});
  if (!common.on("colocate")) {
    if (!common.has("engine_gpus"))
      throw args.refusal("--rollout-num-gpus", "is missing; add it, or --colocate");
    common.set("split", {});
    if (common.text("-program").find("async") != std::string::npos) common.set("ahead", {});
  }
  import_rl(table, args, common, draft);
  for (const auto& [name, setting] : args.all()) {
    if (common.was_read(name)) args.pass_over(name);
  }
}

// Its switches have no values.
std::vector<Edit> slime_edits(const Run& run, const Job& job, const Layout& layout) {
  std::vector<Edit> edits = megatron_edits(run, trainer_job_of(job), layout);
  std::erase_if(edits, [](const Edit& edit) {
    return edit.keys == "seq_len" || edit.keys.starts_with("micro_batch");
  });
  const std::vector<Edit> own = rl_edits(slime_table(), run.args, job, layout);
  edits.insert(edits.end(), own.begin(), own.end());
  for (Edit& edit : edits) {
    Changes& changes = edit.ways.front();
    std::erase_if(changes, [](const Change& change) {
      return change.setting.starts_with('$') || change.setting == "flash_attention_version";
    });
    for (Change& change : changes) {
      if (change.value.is_boolean())
        change.value =
            change.value == true ? nlohmann::ordered_json::array() : nlohmann::ordered_json();
    }
  }
  return edits;
}

}  // namespace

const Tool& slime_tool() {
  static const Tool tool{.name = "slime",
                         .harmless = kSlimeHarmless,
                         .library = RlLibrary::slime,
                         .read = read_slime,
                         .edits = slime_edits,
                         .ways = rl_ways,
                         .environment = engine_environment};
  return tool;
}

}  // namespace autotune
