#include "src/formats/trainer/import.h"

#include <algorithm>

#include "model/core/architecture.h"
#include "model/core/layout_keys.h"
#include "model/core/transformers.h"
#include "model/layers/counts.h"
#include "src/formats/import/configs.h"
#include "src/formats/trainer/sharder.h"
#include "src/shell/words.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kSwiftsBatch = 16;

// What Accelerate's config says, where the Trainer's settings do not.
void take_accelerate(Arguments& common, Draft& draft) {
  const std::string type = distributed_type(common);
  if (!type.empty() &&
      std::ranges::count(words_of("no false multi_gpu fsdp deepspeed"), type) == 0) {
    throw error_at(
        accelerate_section(common).find("distributed_type")->place, "",
        fmt::format("distributed_type {} is not modelled; use MULTI_GPU, FSDP or DEEPSPEED",
                    shown(type)));
  }
  const auto take = [&common](const DocNode* entry, const char* name) {
    if (entry != nullptr && entry->text != "auto" && common.place(name).empty())
      common.set(name, {entry->text, entry->place, entry->key});
  };
  const Section mesh = accelerate_section(common, "parallelism_config");
  take(mesh.find("parallelism_config_tp_size"), "tp");
  take(mesh.find("parallelism_config_dp_replicate_size"), "replicas");
  take(mesh.find("parallelism_config_dp_shard_size"), "shards");
  take(mesh.find(type == "deepspeed" ? "parallelism_config_sp_size" : "parallelism_config_cp_size"),
       "cp");
  if (type == "deepspeed")
    take(accelerate_section(common, "deepspeed_config").find("gradient_accumulation_steps"),
         "accumulation");
  const DocNode* exchange = mesh.find("parallelism_config_cp_comm_strategy");
  if (mesh.map != nullptr && type == "fsdp" && common.size("cp") > 1)
    draft.set("current.cp_exchange",
              exchange != nullptr && exchange->text == "alltoall" ? "ring" : "all-gather");
  const DocNode* mixed = accelerate_section(common).find("mixed_precision");
  if (mixed == nullptr || mixed->text == "false") return;
  const std::vector<std::string_view> kinds{"no", "bf16", "fp16", "fp8"};
  const std::string_view kind = kinds[Value(*mixed, mixed->key).word(kinds)];
  const bool chooses = common.has("bf16") && (common.peek("bf16")->text == "auto" ||
                                              common.peek("bf16")->text == kAsLoaded);
  const bool stated = chooses || common.on("bf16") || common.on("fp16");
  if (kind == "fp8" || (kind != "no" && !stated))
    common.set(kind, {"true", mixed->place, mixed->key});
}

// Returns the number of replicas.
std::int64_t import_trainer_grid(Arguments& common, Draft& draft) {
  draft.copy("current.tp", common, "tp", "1");
  draft.copy("current.cp", common, "cp", "1");
  const std::int64_t replica =
      std::int64_t{std::max(1, draft.count("current.tp"))} * std::max(1, draft.count("current.cp"));
  // A mesh has to cover the GPUs.
  const std::int64_t meshed =
      common.has("shards") ? std::int64_t{common.size("shards")} * common.size("replicas") : 0;
  const int gpus = settle_cluster(common, draft,
                                  draft.overridden("cluster.gpus") || common.has("world_size")
                                      ? replica
                                      : replica * std::max<std::int64_t>(1, meshed));
  if (meshed > 0 && meshed * replica != gpus && !common.has("ep"))
    draft.set("current.dp", meshed, common.place("shards"));
  const Argument* launched = common.peek("world_size");
  if (launched != nullptr && launched->text != std::to_string(gpus) &&
      !draft.overridden("training.global_batch") && !common.has("total_batch")) {
    draft.note(fmt::format(
        "The files start {} GPUs. Their batch is for each GPU, so it is ASSUMED to grow or shrink "
        "with the {} that are planned; add --set global_batch=N to hold it.",
        shown(launched->text), gpus));
  }
  return std::max<std::int64_t>(1, gpus / replica);
}

// Any two of the three give the third: global = micro * accumulation * dp.
void import_batches(Arguments& common, std::int64_t dp, Draft& draft) {
  const std::int64_t micro = common.has("micro_batch") ? common.size("micro_batch") : 0;
  if (common.has("accumulation") && common.peek("accumulation")->text == kUpToSixteen) {
    const std::int64_t each = std::max<std::int64_t>(1, micro) * draft.count("cluster.gpus");
    common.set("accumulation", {.text = std::to_string((kSwiftsBatch + each - 1) / each)});
  }
  const std::int64_t steps = common.size("accumulation");
  const bool stated = common.has("accumulation");
  draft.copy("current.micro_batch", common, "micro_batch");
  if (!common.has("total_batch")) {
    if (micro > 0 && !common.has("open_accumulation"))
      draft.set("training.global_batch", 1.0 * micro * steps * dp);
    draft.require("training.global_batch", "the batch, which the config leaves to the Trainer");
    if (draft.count("current.micro_batch") > 0) return;
    draft.set("current.micro_batch", 1);
    return draft.note("The micro-batch is ASSUMED to be 1; add --set current.micro_batch=N.");
  }
  const int batch = common.size("total_batch");
  draft.copy("training.global_batch", common, "total_batch");
  if (micro == 0) {
    draft.set("current.micro_batch", std::max<std::int64_t>(1, batch / steps / dp));
  } else if (stated && 1.0 * micro * steps * dp != batch) {
    draft.note(fmt::format(
        "{} is not micro-batch * accumulation * dp = {} * {} * {}, so DeepSpeed would refuse it; "
        "check --set gpus=N.",
        common.peek("total_batch")->cited(), micro, steps, dp));
  }
}

// The dtype of the weights as they are loaded; empty if only the program knows.
std::string loaded_as(Arguments& common, const Device& gpu) {
  const std::string dtype = lower_case(common.text("dtype"));
  if (dtype == "auto") return lacks_bf16(gpu.architecture) ? "fp16" : "bf16";
  if (dtype.ends_with("bfloat16") || dtype == "bf16") return "bf16";
  if (dtype.ends_with("16") || dtype.ends_with("32"))
    return dtype.ends_with("16") ? "fp16" : "fp32";
  if (dtype.empty()) return "";
  throw common.refusal("dtype", "is not known; use bfloat16, float16, float32 or auto");
}

// Of autocast or DeepSpeed; empty if there is none.
std::string mixed_precision(Arguments& common, const std::string& loaded, const Device& gpu) {
  const std::string bf16 = common.has("bf16") ? lower_case(common.peek("bf16")->text) : "false";
  if (common.on("fp16") && (bf16 == "auto" || bf16 == kAsLoaded)) return "fp16";
  if (bf16 == "auto") return lacks_bf16(gpu.architecture) ? "fp16" : "bf16";
  if (bf16 == kAsLoaded) return loaded == "bf16" ? "bf16" : common.on("fp16", true) ? "fp16" : "";
  if (common.on("bf16") && common.on("fp16"))
    throw common.refusal("fp16", "is on together with bf16; keep one");
  return common.on("bf16") ? "bf16" : common.on("fp16") ? "fp16" : "";
}

// Of a full fine-tune whose weights stay as they were loaded.
void import_narrow_weights(const std::string& loaded, Draft& draft) {
  const std::string precision = draft.text("training.precision");
  if (loaded == "bf16" && precision == "bf16") draft.set("training.master_weights", false);
  if (loaded == "fp16")
    draft.leave_out("The weights are trained in fp16", "fp32 master weights are priced");
  if (loaded == "bf16" && precision == "fp8")
    draft.leave_out("Under fp8, the weights are trained in bf16", "fp32 master weights are priced");
}

void import_trainer_precision(Arguments& common, bool sharded, Draft& draft) {
  const Device gpu = draft.device();
  const bool lora = draft.count("training.lora.rank") > 0;
  const bool own_sharder = draft.text("training.framework") != "transformers";
  std::string loaded = loaded_as(common, gpu);
  std::string mixed = mixed_precision(common, loaded, gpu);
  if (common.on("loads_as_mixed")) loaded = mixed.empty() ? loaded : mixed;
  if (common.on("upcast") && !lora) loaded = "fp32";
  if (mixed.empty() && common.has("open_precision")) {
    mixed = common.text("open_precision");
    if (!draft.overridden("training.precision"))
      draft.note(fmt::format(
          "The precision is left open, and ASSUMED to be {}; add --set precision=P.", mixed));
  }
  const std::string precision = !mixed.empty()                  ? mixed
                                : loaded.empty() || own_sharder ? "fp32"
                                                                : loaded;
  draft.set("training.precision", precision, common.place(precision));
  if (common.on("fp8") && !own_sharder && !lora) {
    draft.set("training.precision", "fp8", common.place("fp8"));
    draft.set("training.fp8_weights", common.on("fp8_weights"));
  } else if (common.on("fp8")) {
    draft.leave_out(common, "fp8", "16 bits are priced");
  }
  if (own_sharder) return;
  // Accelerate's FSDP widens what mixed precision trains.
  const bool widened = sharded && !mixed.empty() && common.on("fsdp_upcasts", true);
  if (!lora && !widened) import_narrow_weights(loaded, draft);
  if (lora && loaded == "fp32" && precision != "fp32") import_fp32_base(common, draft);
  if (lora) import_fp32_adapters(common, draft);
}

void import_trainer_optimizer(Arguments& common, Draft& draft) {
  const std::string name = lower_case(common.text("optim", "adamw_torch_fused"));
  if (matches_pattern(name, "*adamw*8bit"))
    return draft.set("training.optimizer", "adam-8bit", common.place("optim"));
  if (name == "adamw_torch" && draft.text("training.framework") == "transformers" &&
      !draft.overridden("training.optimizer"))
    return draft.set("training.fused_optimizer", false, common.place("optim"));
  const Words plain = words_of("adamw_torch adamw_torch_fused adamw_apex_fused paged_adamw_32bit");
  if (std::ranges::count(plain, name) == 0) draft.leave_out(common, "optim", "Adam is priced");
}

void import_trainer_kernels(const Run& run, Arguments& common, Draft& draft) {
  import_trainer_optimizer(common, draft);
  import_trainer_attention(common, draft);
  // Liger's loss takes the logits a piece at a time.
  const bool liger = common.on("liger");
  if (!run.script.empty() || !run.settings.empty())
    draft.set("training.fused_kernels", liger || common.on("fused_kernels"));
  if (common.number("label_smoothing", 0) > 0)
    draft.copy("training.label_smoothing", common, "label_smoothing");
  // Smoothing reads all logits at once.
  const std::string smoothing = draft.text("training.label_smoothing");
  if ((smoothing.empty() || typed_value(smoothing) == 0) && (liger || common.on("chunked_loss")))
    draft.set("training.loss", "chunked");
}

void import_checkpointing(Arguments& common, bool by_sharder, Draft& draft) {
  const bool offloads = common.on("offload_activations");
  const bool recomputes = common.on("checkpointing") || by_sharder;
  draft.set("current.recompute", recomputes ? "full" : "none");
  if (!recomputes && !common.has("checkpointing") && !draft.overridden("current.recompute")) {
    draft.note(
        "Recomputation is ASSUMED to be off, as the model's code decides that; add --set "
        "current.recompute=full.");
  }
  if (offloads && recomputes) draft.set("current.offload", "activations");
  if (offloads && !recomputes)
    draft.leave_out(common, "offload_activations", "no activation is offloaded");
  const Argument* options = common.peek("checkpointing_options");
  if (options == nullptr || !recomputes) return;
  const Section keys{.map = options->tree.get()};
  if (keys.on("offload")) draft.set("current.offload", "activations");
  if (const DocNode* stride = keys.find("every_n_layers")) {
    const int every = Value(*stride, stride->key).integer({1, kMaxLayers});
    if (every > 1)
      draft.set("current.recompute_layers", (draft.model().layers + every - 1) / every,
                stride->place);
  }
}

void import_fsdp(const std::optional<Fsdp>& fsdp, Arguments& common, Draft& draft) {
  const bool syncs = common.on("sync_each_batch");
  if (!fsdp || fsdp->strategy == "no_shard") {
    if (syncs && draft.count("cluster.gpus") > 1)
      draft.leave_out(common, "sync_each_batch", "DDP is priced with one reduction a step");
    return draft.set("current.zero_stage", 0);
  }
  if (syncs) draft.set("current.sync_each_batch", true);
  const bool keeps = fsdp->strategy == "shard_grad_op" || fsdp->strategy == "hybrid_shard_zero2";
  draft.set("current.zero_stage", keeps ? 2 : 3);
  if (!keeps) draft.set("current.reshard_after_forward", fsdp->reshards);
  const int ranks = draft.count("cluster.gpus") / std::max(1, draft.count("current.tp"));
  const int node = draft.count("cluster.gpus_per_node") > 0 ? draft.count("cluster.gpus_per_node")
                                                            : draft.device().gpus_per_node;
  const int shards = fsdp->strategy.starts_with("hybrid") ? node : ranks / common.size("replicas");
  if (shards > 0 && shards < ranks) draft.set("current.shard_size", shards);
  if (fsdp->offloads)
    draft.set("current.offload", draft.text("current.offload").empty() ? "parameters" : "all");
  const DocNode* policy = fsdp->keys.find("auto_wrap_policy");
  if (policy != nullptr && lower_case(policy->text) != "transformer_based_wrap")
    draft.leave_out(fmt::format("{}: {}", policy->place, shown(policy->key)),
                    "each layer is priced as one unit");
}

}  // namespace

// A kernel that the GPU lacks is an error only if the file asks for it.
void import_trainer_attention(Arguments& common, Draft& draft) {
  const std::string name = lower_case(common.text("attention"));
  const std::string place = common.place("attention");
  const Architecture gpu = draft.device().architecture;
  if (name == "eager" || (!name.empty() && draft.text("training.precision") == "fp32"))
    return draft.set("training.attention", "unfused", place);
  if (name == "sdpa") {
    const bool old = lacks_bf16(gpu) || is_amd(gpu);
    return draft.set("training.attention",
                     !has_sdpa(draft.model()) ? "unfused"
                     : old                    ? "flash1"
                                              : "cudnn",
                     place);
  }
  if (matches_pattern(name, "*flash*3")) return draft.set("training.attention", "flash3", place);
  if (matches_pattern(name, "*flash*2") || name.ends_with("flash-attn") || name == "xformers")
    return draft.set("training.attention",
                     name == "xformers" && lacks_bf16(gpu) ? "flash1" : "flash2", place);
  if (!name.empty()) draft.leave_out(common, "attention", "the usual fused kernel is priced");
}

std::string deepspeed_json(std::string_view zero) {
  return fmt::format(R"({{"train_batch_size": "auto", "train_micro_batch_size_per_gpu": "auto", )"
                     R"("gradient_accumulation_steps": "auto", "gradient_clipping": "auto", )"
                     R"("zero_allow_untested_optimizer": true, "bf16": {{"enabled": "auto"}}, )"
                     R"("fp16": {{"enabled": "auto"}}, "zero_optimization": {}}})",
                     zero);
}

void import_length(Arguments& common, Draft& draft) {
  if (common.has("seq_len") && common.peek("seq_len")->text == kLengthOfModel) {
    common.erase("seq_len");
    if (const int longest = draft.model().context_length;
        longest > 0 && !draft.overridden("training.seq_len")) {
      draft.set("training.seq_len", longest);
      draft.note(
          fmt::format("No setting cuts the samples, so they are ASSUMED to have the model's {} "
                      "tokens; add --set seq_len=N.",
                      longest));
    }
  }
  draft.copy("training.seq_len", common, "seq_len");
  draft.require("training.seq_len", "the length of a sequence");
}

std::string stage_three_json(bool offloads) {
  const std::string offload = fmt::format(
      R"({}"offload_param": {{"device": "cpu", "pin_memory": true}}, )", kOffloadedOptimizer);
  return deepspeed_json(fmt::format(
      R"({{"stage": 3, {}"overlap_comm": false, "reduce_bucket_size": "auto", )"
      R"("stage3_prefetch_bucket_size": "auto", "stage3_param_persistence_threshold": "auto", )"
      R"("stage3_gather_16bit_weights_on_model_save": true}})",
      offloads ? offload : ""));
}

void import_trainer(const Run& run, Arguments& common, Draft& draft) {
  import_named_model(common, draft);
  const std::shared_ptr<const DocNode> deepspeed = deepspeed_of(common);
  const std::optional<Fsdp> fsdp = fsdp_of(*run.tool, common);
  draft.set("training.framework", deepspeed ? "deepspeed" : "transformers");
  take_accelerate(common, draft);
  if (deepspeed) fill_for_trainer(*deepspeed, common);
  import_length(common, draft);
  import_batches(common, import_trainer_grid(common, draft), draft);
  import_adapters(common, draft, run.tool->lists_linears);
  import_model_parts(common, draft);
  const bool sharded = deepspeed || (fsdp && fsdp->strategy != "no_shard");
  import_trainer_precision(common, sharded, draft);
  import_trainer_kernels(run, common, draft);
  if (const int size = eval_batch_of(run);
      size > draft.count("current.micro_batch") && draft.text("training.loss") != "chunked")
    draft.set("current.eval_batch", size, common.place("eval_batch"));
  list_unpriced(run, draft);
  import_checkpointing(common, common.on("cpu_checkpointing") || (fsdp && fsdp->checkpoints),
                       draft);
  if (!deepspeed) {
    if (fsdp && fsdp->keys.on("activation_checkpointing_offload") && fsdp->checkpoints)
      draft.set("current.offload", "activations");
    return import_fsdp(fsdp, common, draft);
  }
  // The sizes in a tool's own configs were not chosen for this job.
  const Argument* named = common.peek("deepspeed");
  import_zero(*deepspeed,
              named != nullptr && stock_config(*run.tool, "deepspeed", named->text) == nullptr,
              draft);
  // Accelerate puts DeepSpeed's own Adam for the host in its place.
  const std::string offload = draft.text("current.offload");
  if (draft.text("training.optimizer") == "adam-8bit" && offload != "none" &&
      offload != "activations")
    draft.set("training.optimizer", "adam");
}

}  // namespace autotune
