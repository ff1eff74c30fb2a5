#include "src/formats/rl/import.h"

#include <algorithm>
#include <numeric>

#include "model/core/names.h"
#include "src/formats/megatron/import.h"
#include "src/formats/trainer/import.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kAssumedPrompt = 1024;

// Sizes go up to 2^21, so a product is exact, and the job's reader checks it.
double times(Arguments& common, std::string_view first, std::string_view second) {
  return 1.0 * common.size(first) * common.size(second);
}

void import_rl_batches(Arguments& common, Draft& draft) {
  const double rollouts = times(common, "prompts", "samples");
  if (!common.has("prompts")) draft.require("rl.rollouts", "the prompts of a step");
  draft.set("rl.rollouts", rollouts, common.place("prompts"));
  draft.copy("rl.samples_per_prompt", common, "samples");
  if (common.size("epochs") > 1) draft.copy("rl.epochs", common, "epochs");
  if (common.has("global_batch_size")) return;
  const double batch = common.has("update_prompts") ? times(common, "update_prompts", "samples")
                                                    : rollouts / common.size("updates");
  common.set("global_batch_size", {.text = fmt::format("{}", batch),
                                   .place = common.place("update_prompts"),
                                   .spelling = "the sequences of an update"});
}

// Returns the engine's own GPUs, and leaves the trainer's as the launched ones.
int import_placement(Arguments& common, Draft& draft) {
  const bool split = common.on("split");
  const bool all = common.has("all_nodes");
  const int nodes = common.size(all ? "all_nodes" : "nodes");
  const int each = common.size(all ? "all_node_gpus" : "node_gpus");
  const double engine = !split ? 0
                        : common.has("engine_gpus")
                            ? common.size("engine_gpus")
                            : times(common, "engine_nodes", "engine_node_gpus");
  const double trainer = 1.0 * nodes * each - (all ? engine : 0);
  if (trainer < 1)
    throw common.refusal("engine_node_gpus", "leaves the trainer no GPU; give the cluster more");
  const std::string place = common.place(all ? "all_nodes" : "nodes");
  common.set("world_size", {fmt::format("{}", trainer), place, "the trainer's GPUs"});
  if (nodes > 1 && (!split || all || common.count("engine_node_gpus", each) == each))
    common.set("gpus_per_node", {std::to_string(each), place, "the GPUs of a node"});
  if (!draft.overridden("rl.rollout.gpus"))
    draft.set("rl.placement", split ? "split" : "colocated");
  if (!split || draft.text("rl.placement") == "colocated") return 0;
  if (!common.on("ahead"))
    draft.leave_out("The trainer waits for the engine", "they are priced as running at once");
  draft.set("rl.rollout.gpus", engine, common.place("engine_node_gpus"));
  return static_cast<int>(std::min<double>(engine, 1 << 30));
}

void import_rl_offloads(Arguments& common, Draft& draft) {
  if (common.has("offload_reference") && draft.text("rl.reference") == "true")
    draft.set("rl.reference_offload", common.on("offload_reference"));
  if (!common.has("offload_optimizer")) return;
  const bool weights = common.on("offload_weights");
  const bool optimizer = common.on("offload_optimizer");
  draft.set("rl.trainer_offload", !optimizer ? "none" : weights ? "all" : "optimizer");
  if (weights && !optimizer)
    draft.leave_out(common, "offload_weights", "alone, it is priced as off");
}

void import_token_budget(Arguments& common, Draft& draft) {
  draft.set("rl.packing", common.on("packing"), common.place("packing"));
  if (!common.on("packing") || draft.text("rl.packing") != "true") return;
  const char* name = common.has("group_tokens") ? "group_tokens" : "gpu_tokens";
  if (!common.has(name)) draft.require("rl.micro_batch_tokens", "the tokens of a micro-batch");
  const double seq_len = draft.count("training.seq_len");
  const double tokens =
      1.0 * common.count(name) * (common.has("group_tokens") ? 1 : draft.count("current.cp"));
  if (tokens < seq_len)
    draft.leave_out(common, name, "a micro-batch is priced with room for the longest sequence");
  if (draft.overridden("layout.micro_batch") || draft.overridden("current.micro_batch"))
    return draft.set("current.micro_batch", std::max(1.0, std::round(tokens / seq_len)));
  draft.set("rl.micro_batch_tokens", std::max(tokens, seq_len), common.place(name));
}

bool is_wide(Arguments& common, std::string_view name) { return common.text(name).ends_with("32"); }

bool is_half(Arguments& common, std::string_view name) {
  return common.text(name) == "float16" || common.text(name) == "fp16";
}

void import_rl_fsdp_precision(Arguments& common, Draft& draft) {
  const char* precision = is_wide(common, "compute_dtype")   ? "fp32"
                          : is_half(common, "compute_dtype") ? "fp16"
                                                             : "bf16";
  draft.set("training.precision", precision, common.place("compute_dtype"));
  if (common.has("reduce_dtype"))
    draft.set("training.grad_precision", is_wide(common, "reduce_dtype") ? "fp32" : "bf16");
  const bool narrow = common.has("dtype") && !is_wide(common, "dtype");
  if (draft.count("training.lora.rank") > 0) {
    if (is_wide(common, "dtype") && !is_wide(common, "compute_dtype"))
      import_fp32_base(common, draft);
  } else if (narrow) {
    draft.set("training.master_weights", false, common.place("dtype"));
  }
}

void import_rl_fsdp_grid(const RlTable& table, Arguments& common, Draft& draft) {
  draft.copy("current.tp", common, "tp", "1");
  draft.copy("current.cp", common, "cp", "1");
  if (draft.model().experts > 0) draft.copy("current.ep", common, "ep", "1");
  const std::int64_t tp = std::max(1, draft.count("current.tp"));
  const std::int64_t ep = std::max(1, draft.count("current.ep"));
  const int cp = std::max(1, draft.count("current.cp"));
  const auto ranks = settle_cluster(common, draft, tp * std::lcm(std::min(cp, 1 << 21), ep)) / tp;
  if (cp > 1)
    draft.set("current.cp_exchange",
              table.library == RlLibrary::verl ? "all-to-all" : "all-gather");
  draft.set("current.sequence_parallel", tp > 1 && common.on("sequence_parallel"));
  draft.set("current.zero_stage", 3);
  const auto shards = common.text("shards", "-1").starts_with('-') ? ranks / common.size("replicas")
                                                                   : common.size("shards");
  if (shards < ranks) draft.set("current.shard_size", shards, common.place("shards"));
  draft.set("current.reshard_after_forward", common.on("reshard", true));
}

void import_rl_fsdp(const RlTable& table, Arguments& common, Draft& draft) {
  draft.set("training.framework", "fsdp");
  draft.copy("training.global_batch", common, "global_batch_size");
  import_rl_fsdp_grid(table, common, draft);
  draft.copy("current.micro_batch", common, "micro_batch_size");
  draft.require("current.micro_batch", "the micro-batch of a GPU");
  import_rl_fsdp_precision(common, draft);
  import_trainer_attention(common, draft);
  draft.set("training.fused_kernels", common.on("liger"));
  const std::string optimizer = lower_case(common.text("optim", "adamw"));
  if (optimizer.ends_with("8bit")) {
    draft.set("training.optimizer", "adam-8bit", common.place("optim"));
  } else if (!optimizer.ends_with("adamw")) {
    draft.leave_out(common, "optim", "Adam is priced");
  } else if (!common.on("fused_optimizer") && common.on("foreach", true) &&
             !draft.overridden("training.optimizer")) {
    draft.set("training.fused_optimizer", false);
  }
  const bool recomputes = common.on("checkpointing");
  const bool activations = common.on("offload_activations");
  draft.set("current.recompute", recomputes ? "full" : "none");
  if (activations && !recomputes)
    draft.leave_out(common, "offload_activations", "no activation is offloaded");
  if (activations && recomputes) draft.set("current.offload", "activations");
  if (common.on("offload_state"))
    draft.set("current.offload", activations && recomputes ? "all" : "parameters");
}

void import_rl_megatron(Arguments& common, Draft& draft) {
  common.set("seq_length", {.text = draft.text("training.seq_len")});
  common.set("bf16", {.text = common.on("fp16") ? "false" : "true"});
  if (common.has("grad_reduce_in_bf16") && !common.on("grad_reduce_in_bf16"))
    common.set("accumulate_allreduce_grads_in_fp32", {});
  if (!common.on("checkpointing", true)) common.erase("recompute_granularity");
  if (!common.on("cpu_offloading", true)) common.erase("cpu_offloading_num_layers");
  if (!common.on("use_fp8", true)) common.erase("fp8");
  if (common.on("moe_enable_deepep") && common.text("moe_token_dispatcher_type") == "flex")
    common.erase("moe_flex_dispatcher_backend");
  import_megatron_run(common, draft);
}

// By their last names, as a folder may be written in several ways.
std::string comparable(const Argument* setting) {
  if (setting == nullptr) return "false";
  return lower_case(joined(words_of(file_label(setting->text), " [],'\"")));
}

void list_followers(const RlTable& table, Arguments& args, Arguments common, Draft& draft) {
  for (const Follower& follower : table.followers) {
    const Arguments own = common_settings(follower.rows.all(), args);
    const char* instead = follower.role == Follower::Role::critic
                              ? "the critic is priced with the policy's"
                          : follower.role == Follower::Role::reference
                              ? "the reference is priced with the policy's"
                              : "forward passes are priced with the micro-batches of the updates";
    for (auto [name, setting] : own.all()) {
      if (name == "gpu" || !is_in_use(follower, name, common) ||
          comparable(&setting) == comparable(common.peek(name)))
        continue;
      if (name == "sequence_parallel" && draft.count("current.tp") == 1) continue;
      if (!is_figures(setting.text)) setting.text.clear();
      draft.leave_out(setting.cited(), instead);
    }
  }
}

void import_engine_sizes(Arguments& common, Draft& draft) {
  const int pp = common.size("engine_pp");
  const int dp = common.size("engine_dp");
  const int tp = common.has("engine_width") ? std::max(1, common.size("engine_width") / pp / dp)
                                            : common.size("engine_tp");
  draft.set("rl.rollout.tp", tp,
            common.place(common.has("engine_tp") ? "engine_tp" : "engine_width"));
  draft.set("rl.rollout.pp", pp, common.place("engine_pp"));
  if (draft.model().experts == 0) return;
  const int ep = common.size("engine_ep");
  const bool whole = ep == 1 || ep == 1.0 * tp * dp || (!common.has("engine_dp") && ep % tp == 0);
  draft.set("rl.rollout.ep", whole ? ep : 1.0 * tp * dp, common.place("engine_ep"));
  if (!whole) draft.leave_out(common, "engine_ep", "each of a server's GPUs holds whole experts");
  if (ep == 1 && dp > 1) draft.leave_out(common, "engine_dp", "each replica holds all experts");
}

}  // namespace

void import_rl_lengths(Arguments& common, Draft& draft) {
  const bool whole = common.has("seq_len");
  if (!whole && !common.has("max_response"))
    draft.require("training.seq_len", "the length of a response");
  if (!whole && !common.has("max_prompt") && !draft.overridden("training.seq_len")) {
    draft.note(fmt::format(
        "No setting cuts the prompts, so they are ASSUMED to have up to {} tokens; add --set "
        "seq_len=N, for the longest prompt with its response.",
        kAssumedPrompt));
  }
  const int prompt = common.count("max_prompt", kAssumedPrompt);
  const int response = draft.overridden("rl.max_response_tokens")
                           ? draft.count("rl.max_response_tokens")
                           : common.count("max_response");
  // The engine ends a response where its own limit is reached.
  const std::int64_t both = std::int64_t{prompt} + response;
  const std::int64_t engine = whole ? 0 : common.count("engine_length", 0);
  draft.set("training.seq_len", engine > 0 ? std::min(engine, both) : both,
            common.place("max_response"));
  draft.copy("training.seq_len", common, "seq_len");
  if (response > 0 && response < draft.count("training.seq_len"))
    draft.set("rl.max_response_tokens", response, common.place("max_response"));
  if (draft.overridden("rl.response_tokens")) return;
  draft.note(
      "Only the data gives the mean lengths, so responses are ASSUMED to have half of the longest; "
      "add --set rl.prompt_tokens=N --set rl.response_tokens=N.");
}

void import_rl_engine(Arguments& common, Draft& draft) {
  draft.set("rl.rollout.engine", common.choice("engine", {"vllm", "sglang", "trtllm"}),
            common.place("engine"));
  import_engine_sizes(common, draft);
  draft.copy("rl.rollout.memory_fraction", common, "memory_fraction");
  for (const auto& [key, own, shared] :
       {std::tuple{"rl.rollout.max_batch", "max_batch", "server_batch"},
        {"rl.rollout.max_prefill_tokens", "max_prefill", "server_prefill"}}) {
    draft.copy(key, common, own);
    if (common.has(shared) && !common.text(shared).starts_with('-'))
      draft.set(key, std::max(1, common.count(shared) / common.size("engine_dp")),
                common.place(shared));
  }
  for (const auto& [key, name] : {std::pair{"rl.rollout.weight_precision", "engine_weights"},
                                  {"rl.rollout.kv_precision", "engine_cache"}}) {
    const std::string kind = common.text(name, "auto");
    if (kind.starts_with("fp8")) {
      draft.set(key, "fp8", common.place(name));
    } else if (kind != "auto" && !kind.ends_with("16")) {
      draft.leave_out(common, name, "16 bits are priced");
    }
  }
  if (common.has("sleep") && draft.text("rl.placement") == "colocated")
    draft.set("rl.rollout.sleep", common.on("sleep"), common.place("sleep"));
}

void list_unmodelled(std::span<const Unmodelled> settings, Arguments& args, Draft& draft) {
  const auto matches = [](const std::string& text, std::string_view patterns) {
    return std::ranges::any_of(words_of(patterns), [&text](const std::string& pattern) {
      return matches_pattern(text, pattern);
    });
  };
  for (const Unmodelled& each : settings) {
    for (const auto& [name, argument] : args.all()) {
      if (args.was_read(name) || !matches(name, each.names)) continue;
      if (!matches(lower_case(argument.text), each.usual))
        draft.leave_out(args, name, each.instead);
      args.pass_over(name);
    }
  }
}

void import_rl(const RlTable& table, Arguments& args, Arguments& common, Draft& draft) {
  const Arguments stated = common;
  const std::string_view algorithm = common.choice("algorithm", {"grpo", "ppo", "dpo"});
  draft.set("rl.algorithm", algorithm);
  draft.set("rl.library", name_of(table.library));
  const bool generates = algorithm != "dpo";
  if (common.has("lora_rank") && common.count("lora_rank") == 0) common.erase("lora_rank");
  import_adapters(common, draft);
  common.erase("mtp_num_layers");
  const bool packs = common.on("packing");
  common.erase("packing");  // the Trainer's, of documents
  import_model_parts(common, draft);
  common.set("packing", {.text = packs ? "true" : "false", .place = stated.place("packing")});
  int engine_gpus = 0;
  if (generates) {
    import_rl_lengths(common, draft);
    import_rl_batches(common, draft);
    engine_gpus = import_placement(common, draft);
  } else {
    draft.copy("training.seq_len", common, "seq_len");
    import_placement(common, draft);
  }
  if (packs) common.set("micro_batch_size", {.text = "1"});
  if (table.framework == Framework::megatron) {
    import_rl_megatron(common, draft);
  } else {
    import_rl_fsdp(table, common, draft);
  }
  if (engine_gpus > 0) draft.set("cluster.gpus", 1.0 * draft.count("cluster.gpus") + engine_gpus);
  if (common.on("chunked_loss"))
    draft.set("training.loss", "chunked", common.place("chunked_loss"));
  if (generates) {
    draft.set("rl.reference", common.on("reference") || common.on("kl_in_reward"));
    draft.set("rl.old_logprobs", common.on("old_logprobs", true));
    import_token_budget(common, draft);
    import_rl_offloads(common, draft);
    import_rl_engine(common, draft);
  }
  list_followers(table, args, stated, draft);
  list_unmodelled(table.unmodelled, args, draft);
}

Rl choices_of_files(const Rl& rl, const Draft& draft) {
  Rl own;
  const auto take = [&draft](const char* key, auto& to, const auto& from) {
    if (!draft.overridden(key)) to = from;
  };
  take("rl.micro_batch_tokens", own.micro_batch_tokens, rl.micro_batch_tokens);
  take("rl.trainer_offload", own.trainer_offload, rl.trainer_offload);
  take("rl.reference_offload", own.reference_offload, rl.reference_offload);
  take("rl.rollout.tp", own.rollout.tp, rl.rollout.tp);
  take("rl.rollout.ep", own.rollout.ep, rl.rollout.ep);
  take("rl.rollout.memory_fraction", own.rollout.memory_fraction, rl.rollout.memory_fraction);
  take("rl.rollout.sleep", own.rollout.sleep, rl.rollout.sleep);
  return own;
}

}  // namespace autotune
