// A script that starts verl, or a config of its own.

#include <algorithm>

#include "src/formats/import/hydra.h"
#include "src/formats/import/named_files.h"
#include "src/formats/rl/edits.h"
#include "src/formats/rl/import.h"
#include "src/formats/rl/statements.h"
#include "src/formats/trainer/import.h"
#include "src/formats/verl/table.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::string_view kVerlHarmless =
    "-* hydra.* config_* model_engine *._target_ data.* trainer.* algorithm.* reward* "
    "custom_reward* sandbox* ray_kwargs.* transfer_queue.* skip.* distillation.* *profil* "
    "*.optim.lr* *.optim.*_lr *.optim.weight_decay* *.optim.betas *.optim.clip_grad *.grad_clip "
    "*.optim.*warmup* *.optim.total_training_steps *.optim.muon_* *.clip_ratio* *.cliprange_value "
    "*.kl_loss_* *.policy_loss.* *.loss_* *.tau_* *.shuffle *seed *.checkpoint.* *checkpointing_p* "
    "*.use_dist_checkpointing *mbridge *.nccl_timeout *.trust_remote_code *.strategy "
    "*.hybrid_engine "
    "*.grad_offload *.ref.*.*_offload *.ref.*.offload_policy *.use_torch_compile *.lora_alpha "
    "*.lora.alpha *.use_orig_params *.val_kwargs.* *.rollout.temperature *.rollout.top_? "
    "*.rollout.mode *.rollout.load_format *.rollout.calculate_log_probs *.disable_log_stats "
    "*.rollout.enable_prefix_caching *.rollout.max_num_batched_tokens *.rollout.trace.* "
    "*.rollout.checkpoint_engine.backend *.mm_processor_cache_gb *_loss_coeff "
    "*.moe_router_* *.persist_layer_norm *.deallocate_pipeline_outputs *.masked_softmax_fusion";

std::string given_text(const Arguments& args, std::string_view name) {
  Arguments copy = args;
  return copy.text(name);
}

// Of the config that the command names, or that the user's own inherits.
bool has_config(const Run& run, const std::string& pattern) {
  return matches_pattern(given_text(run.args, "-base"), pattern);
}

bool runs_one_step(const Run& run) { return given_text(run.args, "-program") == kVerlOneStep; }

VerlBackEnd back_end_of(const Run& run) {
  Arguments args = run.args;
  for (const auto& [key, setting] : args.all()) {
    if (key.find('@') != std::string::npos)
      throw error_at(
          setting.place, "",
          shown(key) + " replaces a part of verl's config, which is not read; use model_engine");
  }
  const char* name = args.has("model_engine") ? "model_engine" : "actor_rollout_ref.actor.strategy";
  const std::string kind = args.text(name, has_config(run, "*megatron*") ? "megatron" : "dp");
  if (kind == "megatron") return VerlBackEnd::megatron;
  if (kind == "veomni") return VerlBackEnd::veomni;
  for (const char* each : {"model_engine", "actor_rollout_ref.actor.strategy"}) {
    if (std::ranges::count(words_of("dp fsdp fsdp2"), args.text(each, "dp")) == 0)
      throw args.refusal(each, "is not modelled; use fsdp, fsdp2, veomni or megatron");
  }
  return VerlBackEnd::fsdp;
}

RlTable verl_table_of(const Run& run) {
  const std::string engine = given_text(run.args, "actor_rollout_ref.rollout.name");
  return verl_table(back_end_of(run), engine.empty() ? "vllm" : engine, runs_one_step(run));
}

bool is_verls_own(const std::string& name) {
  return std::ranges::count(words_of("ppo_trainer ppo_megatron_trainer one_step_off_ppo_trainer "
                                     "one_step_off_ppo_megatron_trainer"),
                            name) > 0;
}

void read_verl_defaults(const DocNode& list, Run& run) {
  for (const DocNode& entry : list.children) {
    const DocNode& item = entry.children.empty() ? entry : entry.children.front();
    const Argument setting{item.text, item.place, "defaults"};
    if (item.key.ends_with("model_engine")) {
      if (!run.args.has("model_engine")) run.args.set_as_named("model_engine", setting);
    } else if (item.key.empty() && is_verls_own(item.text)) {
      run.args.set_as_named("-base", setting);
    } else if (item.text != "_self_") {
      run.remarks.unmodelled.push_back(fmt::format(
          "{}: this config is not read, and verl's own defaults are priced.", item.place));
    }
  }
}

void open_verl_configs(Run& run) {
  std::string name = given_text(run.args, "config_name");
  if (name.ends_with(".yaml")) name.resize(name.rfind('.'));
  if (is_verls_own(name)) run.args.set_as_named("-base", {.text = name});
  if (!name.empty() && !is_verls_own(name) && run.settings.empty()) {
    for (const char* folder : {"config_path", "config_dir"}) {
      if (!run.settings.empty() || !run.args.has(folder)) continue;
      run.settings =
          open_named(run, fmt::format("{}/{}.yaml", run.args.peek(folder)->text, name), run.script);
    }
    if (run.settings.empty())
      throw run.args.refusal("config_name", "is not found; name that file too");
  }
  if (run.settings.empty()) return;
  const DocNode config = document_of(run, run.settings);
  DottedKeys(run).add(config);
  if (const DocNode* defaults = config.find("defaults")) read_verl_defaults(*defaults, run);
  if (run.script.empty() && has_config(run, "one_step*"))
    run.args.set_as_named("-program", {.text = std::string(kVerlOneStep)});
}

void read_verl_placement(const Run& run, Arguments& args, Arguments& common, Draft& draft) {
  constexpr std::string_view kMode = "trainer.v1.trainer_mode";
  const std::string_view mode = args.choice(kMode, {"sync", "colocate_async", "separate_async"});
  if (mode == "colocate_async") draft.leave_out(args, kMode, "each step waits for its sequences");
  if (mode == "separate_async")
    draft.leave_out(args, kMode, "the engines that sleep on the trainer's GPUs are not priced");
  if (mode != "separate_async" && !runs_one_step(run)) return;
  common.set("split", {});
  common.set("ahead", {});
  common.set_if_absent("engine_node_gpus", common.text("node_gpus"));
}

void read_verl(const Run& run, Arguments& args, Draft& draft) {
  const RlTable table = verl_table_of(run);
  args = interpolated(args, table.policy.all());
  Arguments common = common_settings(table.policy.all(), args);
  import_named_model(common, draft);
  read_verl_placement(run, args, common, draft);
  if (common.has("own_rank")) common.set("lora_rank", *common.peek("own_rank"));
  if (table.framework == Framework::fsdp) {
    common.set("offload_reference", {});  // layer by layer, whatever its keys say
    if (common.text("fsdp_version") == "1") common.erase("offload_state");
  } else if (common.text("offload_reference") == kAsTheActor) {
    common.set("offload_reference", {.text = common.on("offload_weights") ? "true" : "false"});
  }
  if (back_end_of(run) == VerlBackEnd::veomni)
    draft.leave_out(args, "model_engine", "VeOmni is priced as PyTorch's FSDP");
  if (!common.has("micro_batch_size") && !common.on("packing") &&
      !draft.overridden("current.micro_batch")) {
    throw error_at(draft.source(), "current.micro_batch",
                   "nothing gives actor.ppo_micro_batch_size_per_gpu or actor.use_dynamic_bsz; add "
                   "one, or --set current.micro_batch=N");
  }
  if (common.text("algorithm") != "ppo") {
    args.pass_over("critic.*");
  } else if (!common.on("packing")) {
    draft.leave_out("The critic packs up to critic.ppo_infer_max_token_len_per_gpu tokens",
                    "it is priced with the policy's micro-batches");
  }
  if (!common.on("reference") && !common.on("kl_in_reward"))
    args.pass_over("actor_rollout_ref.ref.*");
  import_rl(table, args, common, draft);
  constexpr std::string_view kOfFsdp = "actor_rollout_ref.model.enable_gradient_checkpointing";
  if (table.framework == Framework::megatron && args.on(kOfFsdp) &&
      draft.text("current.recompute") == "none")
    draft.note(args.peek(kOfFsdp)->cited() +
               " has no effect on Megatron, so nothing is recomputed.");
}

std::vector<Edit> verl_edits(const Run& run, const Job& job, const Layout& layout) {
  check_for_verl(job);
  const RlTable table = verl_table_of(run);
  if (table.framework != job.training.framework) return {};
  return rl_edits(table, interpolated(run.args, table.policy.all()), job, layout);
}

// Ulysses needs the sequences without their padding.
std::vector<LayoutChoices> verl_ways(const Run& run, const Job& job) {
  std::vector<LayoutChoices> ways = rl_ways(run, job);
  for (const auto& [name, setting] : run.args.all()) {
    if (name.ends_with(".use_remove_padding") && typed_value(setting.text) == false)
      ways.front().cp = job.current.cp;
  }
  return ways;
}

}  // namespace

const Tool& verl_tool() {
  static const Tool tool{.name = "verl",
                         .harmless = kVerlHarmless,
                         .takes_overrides = true,
                         .library = RlLibrary::verl,
                         .open_configs = open_verl_configs,
                         .read = read_verl,
                         .edits = verl_edits,
                         .ways = verl_ways,
                         .environment = engine_environment};
  return tool;
}

}  // namespace autotune
