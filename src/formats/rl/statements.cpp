#include "src/formats/rl/statements.h"

#include "model/core/names.h"
#include "model/state/offload.h"
#include "rl/defaults.h"
#include "serving/engine.h"
#include "src/formats/export/adapters.h"
#include "src/formats/rl/compare.h"
#include "src/formats/trainer/export.h"
#include "src/formats/trainer/import.h"
#include "src/job/complete_rl.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

template <class Value>
Json only_if(bool holds, const Value& value) {
  return holds ? Json(value) : Json();
}

// The engine takes whole nodes, or else the same part of each.
Stated cluster_statement(const Job& job, const Rl& rl) {
  const Refusals target{name_of(rl.library)};
  const Nodes all = nodes_of(job.cluster);
  const int gpus = rl.rollout.gpus;
  target.require(all.count * all.gpus_each == job.cluster.gpus, "cluster.gpus",
                 "it takes as many GPUs of every node; use whole nodes");
  const bool whole = gpus % all.gpus_each == 0;
  target.require(
      whole || all.count == 1 || (gpus % all.count == 0 && rl.library == RlLibrary::verl),
      "rl.rollout.gpus", fmt::format("use a multiple of {}, a node's GPUs", all.gpus_each));
  const Nodes engine =
      whole ? Nodes{gpus / all.gpus_each, all.gpus_each} : Nodes{all.count, gpus / all.count};
  const Nodes trainer = whole ? Nodes{all.count - engine.count, all.gpus_each}
                              : Nodes{all.count, all.gpus_each - engine.gpus_each};
  Stated stated{"",
                {{"nodes", trainer.count},
                 {"node_gpus", trainer.gpus_each},
                 {"all_nodes", all.count},
                 {"all_node_gpus", all.gpus_each},
                 {"serving_gpus", gpus > 0 ? gpus : job.cluster.gpus}}};
  if (gpus > 0) {
    stated.values.insert(stated.values.end(), {{"engine_nodes", engine.count},
                                               {"engine_node_gpus", engine.gpus_each},
                                               {"engine_gpus", gpus}});
  }
  return stated;
}

// A budget that is too small reads as one of seq_len, so it is always stated.
std::vector<Stated> micro_batch_statements(const Job& job, const Rl& rl, const Layout& layout) {
  if (rl.packing != true)
    return {
        {"micro_batch rl.packing", {{"packing", false}, {"micro_batch_size", layout.micro_batch}}}};
  const std::int64_t tokens = packed_tokens(job, layout);
  return {{"rl.packing", {{"packing", true}, {"micro_batch_size", 1}}},
          {"", {{"group_tokens", tokens}, {"gpu_tokens", tokens / layout.cp}}}};
}

std::vector<Stated> fsdp_statements(const Job& job, const Layout& layout) {
  const Training& training = job.training;
  const int ranks = layout.dp * layout.cp;
  const int shards = layout.shard_size == 0 ? ranks : layout.shard_size;
  const std::string_view compute = compute_dtype(training);
  Stated state{"offload", {{"offload_state", offloads_parameters(layout.offload)}}};
  if (offloads_parameters(layout.offload)) state.values.emplace_back("fsdp_version", 2);
  return {
      {"tp cp ep sequence_parallel shard_size",
       {{"tp", layout.tp},
        {"cp", layout.cp},
        {"ep", layout.ep},
        {"sequence_parallel", layout.sequence_parallel},
        {"shards", shards == ranks ? -1 : shards},
        {"replicas", ranks / shards}}},
      {"reshard_after_forward", {{"reshard", layout.reshard_after_forward}}},
      {"recompute", {{"checkpointing", layout.recompute == Recompute::full}}},
      state,
      {"activations", {{"offload_activations", offloads_activations(layout.offload)}}},
      {"precision grad_precision master_weights lora",
       {{"dtype", loaded_dtype(training)},
        {"compute_dtype", compute},
        {"reduce_dtype", training.grad_precision == GradPrecision::fp32 ? "float32" : compute}}},
      {"attention", {{"attention", attention_implementation(job, layout)}}},
      {"fused_kernels", {{"liger", training.fused_kernels == true}}},
      {"fused_optimizer",
       {{"fused_optimizer", training.fused_optimizer}, {"foreach", !training.fused_optimizer}}}};
}

// What the libraries set beside Megatron's own flags, or in their place.
std::vector<Stated> rl_megatron_statements(const Job& job, const Layout& layout) {
  const Training& training = job.training;
  std::vector<Stated> statements = megatron_statements(trainer_job_of(job), layout);
  std::erase_if(statements, [](const Stated& each) {
    return each.keys == "seq_len" || each.keys.starts_with("micro_batch") ||
           each.keys == "grad_precision";
  });
  const auto extend = [&statements](std::string_view key, const char* name, const Json& value) {
    for (Stated& each : statements) {
      if (!each.keys.starts_with(key)) continue;
      std::erase_if(each.values, [name](const auto& old) { return old.first == name; });
      each.values.emplace_back(name, value);
    }
  };
  const bool on_host = offloads_optimizer(layout.offload);
  const bool fp32 = training.grad_precision == GradPrecision::fp32;
  // Only Megatron's own command takes it from a pipeline's layout.
  extend("tp ", "num_virtual_stages_per_pipeline_rank", only_if(layout.vpp > 1, layout.vpp));
  extend("recompute", "checkpointing", layout.recompute != Recompute::none);
  extend("precision", "use_fp8", training.precision == Precision::fp8);
  extend("offload", "optimizer_offload_fraction", only_if(on_host, 1.0));
  if (!on_host) extend("offload", "overlap_cpu_optimizer_d2h_h2d", false);
  extend("activations", "cpu_offloading", offloads_activations(layout.offload));
  extend("dispatcher", "moe_enable_deepep", false);  // the back end is named instead
  statements.push_back({"grad_precision", {{"grad_reduce_in_bf16", !fp32}}});
  Stated fusions{"fused_kernels"};
  // Some models cannot fuse their rotation, so the model's own choice stays.
  if (training.fused_kernels == false) {
    for (const char* name : {"apply_rope_fusion", "bias_swiglu_fusion", "bias_dropout_fusion"})
      fusions.values.emplace_back(name, false);
  }
  if (job.model.experts > 0)
    fusions.values.emplace_back("moe_permute_fusion", training.fused_kernels == true);
  statements.push_back(std::move(fusions));
  return statements;
}

Stated lora_statement(const Job& job, const Rl& rl) {
  const Lora& lora = job.training.lora;
  if (lora.rank == 0) return {"lora", {{"tuner", "full"}, {"own_rank", 0}}};
  Json names = target_names(job.model, lora.targets, true);
  if (job.training.framework == Framework::megatron)
    names = fused_targets(job, kBridgeNames, {name_of(rl.library)});
  if (rl.library == RlLibrary::nemo_rl && job.training.framework == Framework::fsdp) {
    for (Json& name : names) name = "*." + name.get<std::string>();
  }
  return {"lora",
          {{"tuner", "lora"},
           {"own_rank", lora.rank},
           {"lora_rank", lora.rank},
           {"lora_targets", names},
           {"all_targets", false},
           {"lora_dropout", lora.dropout}}};
}

// Whether SGLang's replicas pass their tokens through DeepEP.
bool serves_with_deepep(const Job& job) {
  const Rollout& engine = job.rl.value().rollout;
  if (engine.engine != Engine::sglang || engine.tp == 0 || engine.ep <= engine.tp) return false;
  Job served = rollout_job(job);
  const int pp = std::max(1, engine.pp);
  served.cluster.gpus = engine.ep * pp;
  served.layout = {.tp = {engine.tp}, .pp = {pp}, .ep = {engine.ep}};
  return estimate(served).serving.value().token_exchange == TokenExchange::deepep;
}

std::vector<Stated> engine_statements(const Job& job, const Rl& rl) {
  const Rollout& engine = rl.rollout;
  const int tp = std::max(1, engine.tp);
  const int pp = std::max(1, engine.pp);
  const int dp = std::max(1, engine.ep / tp);
  const bool fp8 = engine.weight_precision == WeightPrecision::fp8;
  const char* wide = job.training.precision == Precision::fp16 ? "float16" : "bfloat16";
  const char* narrow =
      rl.library == RlLibrary::nemo_rl || engine.engine == Engine::sglang ? "fp8_e4m3" : "fp8";
  std::vector<Stated> statements{
      {"rl.rollout.engine", {{"engine", name_of(engine.engine)}}},
      {"rl.rollout.tp rl.rollout.pp rl.rollout.ep",
       {{"engine_tp", tp},
        {"engine_pp", pp},
        {"engine_dp", dp},
        {"engine_ep", std::max(1, engine.ep)},
        {"engine_width", tp * dp * pp},
        {"engine_ranks", tp * dp},
        {"dp_attention", dp > 1},
        {"dp_head", dp > 1},
        {"dense_tp", only_if(dp > 1 && tp == 1, 1)},
        {"token_exchange", only_if(serves_with_deepep(job), "deepep")}}},
      {"rl.rollout.memory_fraction", {{"memory_fraction", engine.memory_fraction}}},
      {"rl.rollout.max_batch",
       {{"max_batch", only_if(engine.max_batch > 0, engine.max_batch)},
        {"server_batch", only_if(engine.max_batch > 0, std::int64_t{engine.max_batch} * dp)}}},
      {"rl.rollout.max_prefill_tokens",
       {{"max_prefill", only_if(engine.max_prefill_tokens > 0, engine.max_prefill_tokens)},
        {"server_prefill",
         only_if(engine.max_prefill_tokens > 0, std::int64_t{engine.max_prefill_tokens} * dp)}}},
      {"precision rl.rollout.weight_precision",
       {{"engine_weights", fp8 ? Json("fp8") : only_if(rl.library == RlLibrary::nemo_rl, wide)},
        {"engine_dtype", wide}}},
      {"rl.rollout.kv_precision",
       {{"engine_cache", only_if(engine.kv_precision == KvPrecision::fp8, narrow)}}},
      {"rl.rollout.sleep", {{"sleep", engine.sleep == true && engine.gpus == 0}}}};
  if (fp8)
    statements.insert(statements.begin(), {"rl.rollout.weight_precision", {{"corrects", true}}});
  if (pp > 1) statements.insert(statements.begin(), {"rl.rollout.pp", {{"async_engine", true}}});
  return statements;
}

}  // namespace

Environment engine_environment(const Job& job, const Layout& /*layout*/) {
  if (!serves_with_deepep(job)) return {};
  return {{"SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK",
           std::to_string(deepep_tokens(job.rl.value().rollout.max_batch))}};
}

Job trainer_job_of(Job job) {
  if (job.rl) job.cluster.gpus -= job.rl->rollout.gpus;
  job.model.mtp_layers = 0;
  job.rl.reset();
  return job;
}

std::vector<Stated> generation_statements(const Job& job) {
  const Training& training = job.training;
  const Rl rl = with_defaults(job.rl.value(), training);
  Stated reference{"rl.reference", {{"reference", rl.reference}, {"no_reference", !rl.reference}}};
  if (rl.algorithm == RlAlgorithm::dpo)
    return {{"seq_len", {{"seq_len", training.seq_len}}}, reference};
  if (!rl.reference) reference.values.emplace_back("kl_in_reward", false);
  const bool split = rl.placement == RlPlacement::split;
  Stated placement{"rl.placement", {{"split", split}, {"ahead", split}}};
  if (split)
    placement.values.insert(placement.values.end(), {{"async_engine", true}, {"corrects", true}});
  std::vector<Stated> statements{
      {"seq_len rl.max_response_tokens",
       {{"seq_len", training.seq_len},
        {"max_prompt", training.seq_len - rl.max_response_tokens},
        {"max_response", rl.max_response_tokens},
        {"engine_length", training.seq_len}}},
      {"global_batch rl.rollouts rl.samples_per_prompt rl.epochs",
       {{"prompts", rl.rollouts / rl.samples_per_prompt},
        {"samples", rl.samples_per_prompt},
        {"rollouts", rl.rollouts},
        {"update_prompts", std::max(1, training.global_batch / rl.samples_per_prompt)},
        {"updates", rl.rollouts / training.global_batch},
        {"epochs", rl.epochs}}},
      reference,
      {"rl.old_logprobs", {{"old_logprobs", rl.old_logprobs == true}}},
      placement,
      {"rl.trainer_offload",
       {{"offload_weights", rl.trainer_offload == TrainerOffload::all},
        {"offload_optimizer", rl.trainer_offload >= TrainerOffload::optimizer}}},
      {"rl.reference_offload", {{"offload_reference", rl.reference_offload == true}}}};
  const std::vector<Stated> engine = engine_statements(job, rl);
  statements.insert(statements.end(), engine.begin(), engine.end());
  return statements;
}

// A statement is made only while its keys differ, so one that no reading checks comes before the
// one that settles them.
std::vector<Stated> rl_statements(const Job& job, const Layout& layout) {
  const Rl rl = with_defaults(job.rl.value(), job.training);
  // Each rank of a cp group takes two parts of a sequence.
  const int parts = layout.tp * (layout.cp > 1 ? 2 * layout.cp : 1);
  std::vector<Stated> statements{cluster_statement(job, rl),
                                 {"tp cp sequence_parallel", {{"pad_multiple", parts}}}};
  for (const std::vector<Stated>& more :
       {generation_statements(job),
        job.training.framework == Framework::megatron ? rl_megatron_statements(job, layout)
                                                      : fsdp_statements(job, layout),
        micro_batch_statements(job, rl, layout),
        {{"global_batch", {{"global_batch_size", job.training.global_batch}}},
         {"loss", {{"chunked_loss", job.training.loss == Loss::chunked}}},
         lora_statement(job, rl)}})
    statements.insert(statements.end(), more.begin(), more.end());
  return statements;
}

}  // namespace autotune
