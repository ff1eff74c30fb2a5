#include "src/formats/trainer/export.h"

#include <algorithm>
#include <cctype>

#include "model/core/names.h"
#include "model/core/transformers.h"
#include "model/layers/linears.h"
#include "model/layers/lora.h"
#include "model/layers/tower.h"
#include "model/layers/widths.h"
#include "model/state/offload.h"
#include "src/formats/export/shell.h"
#include "src/formats/trainer/peft_names.h"

namespace autotune {
namespace {

constexpr std::string_view kShardedEightBits = "adamw_torch_8bit";

// Of every n-th layer; 0 if the Trainer recomputes nothing.
int trainers_stride(const Job& job, const Layout& layout) {
  return layout.recompute == Recompute::full
             ? Towers(job.model).recompute_stride(layout.recompute_layers)
             : 0;
}

// TRL turns it on unless it is told otherwise.
void add_checkpointing(Flags& flags, const Lora& lora, const Layout& layout, int stride) {
  flags.add("--activation_checkpointing", stride > 0);
  if (stride == 0) return;
  Settings options;
  if (const bool offloads = offloads_activations(layout.offload); offloads || stride > 1) {
    options.set("every_n_layers", stride);
    options.set("offload", offloads);
  }
  if (lora.reentrant) options.set("use_reentrant", true);
  flags.add_if(!options.empty(), "--activation_checkpointing_kwargs", options.json_value());
  // DDP would take the parameters inside such a checkpoint for unused.
  flags.add_if(lora.reentrant, "--ddp_find_unused_parameters", false);
}

void add_fsdp(Flags& flags, const Layout& layout, bool recomputes) {
  Settings config;
  config.set("reshard_after_forward", layout.zero_stage == 3 && layout.reshard_after_forward);
  config.set("activation_checkpointing", recomputes);
  config.set("cpu_offload", offloads_parameters(layout.offload));
  config.set("cpu_ram_efficient_loading", true);
  flags.add("--fsdp");
  flags.add("--fsdp_config", config.json_value());
  if (recomputes && offloads_activations(layout.offload))
    flags.variable("FSDP_ACTIVATION_CHECKPOINTING_OFFLOAD", "true");
}

void add_mesh_variables(Flags& flags, const Job& job, const Layout& layout) {
  auto mesh = mesh_of(job, layout);
  if (!mesh.empty()) flags.variable("ACCELERATE_USE_PARALLELISM_CONFIG", "true");
  for (auto& [name, value] : mesh) {
    std::ranges::transform(name, name.begin(), [](unsigned char letter) {
      return static_cast<char>(std::toupper(letter));
    });
    flags.variable("PARALLELISM_CONFIG_" + name, value);
  }
}

void add_loading_options(Flags& flags, const Job& job, const Layout& layout) {
  const Training& training = job.training;
  Settings options;
  if (training.framework == Framework::transformers && layout.tp > 1)
    options.set("distributed_config.tp_size", layout.tp);
  if (shards_while_loading(training, layout)) {
    options.set("distributed_config.fsdp_size", dp_shards(layout));
    options.set("distributed_config.dp_replicate_size", layout.dp / dp_shards(layout));
    options.set("distributed_config.fsdp_mixed_precision", mixes_precision(training));
    options.set("distributed_config.fsdp_cpu_offload", offloads_parameters(layout.offload));
  }
  if (job.model.experts > 0 && !training.grouped_gemm)
    options.set_word("experts_implementation", "eager");
  flags.add_if(!options.empty(), "--model_init_kwargs", options.json_value());
}

// Whatever dtype is asked for, as in DeepSeek-V3.
bool loads_router_in_fp32(const Model& model) {
  return model.router_balance_bias &&
         (model.router_in_fp32 || model.kv_lora_rank > 0 || !model.block_pattern.empty());
}

void add_adapters(Flags& flags, const Job& job, const Layout& layout) {
  const Lora& lora = job.training.lora;
  if (lora.rank == 0) return;
  flags.add("--use_peft", true);
  flags.add("--lora_r", lora.rank);
  flags.add("--lora_dropout", fmt::format("{:#}", lora.dropout));
  flags.add_if(lora.dora, "--use_dora", true);
  const auto add_list = [&flags](const char* flag, const Words& names) {
    if (!names.empty()) flags.add(flag);
    for (const std::string& name : names) flags.add(name);
  };
  add_list("--lora_target_modules", peft_targets(job.model, lora.targets));
  add_list("--lora_target_parameters", parameter_names(job.model, lora));
  add_list("--lora_modules_to_save", table_names(job.model, lora.modules_to_save));
  flags.add_if(lora.base_precision == BasePrecision::int8, "--load_in_8bit", true);
  if (lora.base_precision != BasePrecision::int4) return;
  flags.add("--load_in_4bit", true);
  flags.add_if(lora.double_quant, "--use_bnb_nested_quant", true);
  // Sharders leave integer tensors whole on every rank, and would cast those of any other type.
  flags.add_if(layout.zero_stage > 0, "--bnb_4bit_quant_storage", compute_dtype(job.training));
}

}  // namespace

std::optional<LaunchLimit> experts_limit(const Job& job) {
  const Lora& lora = job.training.lora;
  if (!merges_adapters(job.model, lora)) return {};
  if (lora.dora)
    return LaunchLimit{"training.lora.dora",
                       "peft refuses it with adapters on experts; turn it off, or adapt only "
                       "q_proj, k_proj, v_proj and o_proj"};
  if (lora.dropout == 0) return {};
  return LaunchLimit{"training.lora.dropout",
                     "peft refuses it with adapters on experts; set it to 0, or adapt only q_proj, "
                     "k_proj, v_proj and o_proj"};
}

std::string_view compute_dtype(const Training& training) {
  if (training.precision == Precision::fp32) return "float32";
  return training.precision == Precision::fp16 ? "float16" : "bfloat16";
}

// DeepSpeed makes its own fp32 copy.
std::string_view loaded_dtype(const Training& training) {
  const bool wide = training.framework != Framework::deepspeed && loads_in_fp32(training);
  return wide ? "float32" : compute_dtype(training);
}

std::string_view attention_implementation(const Job& job, const Layout& layout) {
  const Attention kernel = job.training.attention;
  if (kernel == Attention::unfused) return "eager";
  if (kernel == Attention::flash3)
    return job.model.attention_sinks ? "kernels-community/vllm-flash-attn3" : "flash_attention_3";
  return kernel == Attention::flash2 && !runs_sdpa(job.training, layout) ? "flash_attention_2"
                                                                         : "sdpa";
}

// bitsandbytes cannot update the DTensors of FSDP and tp. torchao's 8-bit moments take the same
// bytes.
std::string_view optimizer_name(const Training& training, const Layout& layout) {
  if (training.optimizer != Optimizer::adam_8bit)
    return training.fused_optimizer ? "adamw_torch_fused" : "adamw_torch";
  const bool dtensors =
      training.framework == Framework::transformers && (layout.zero_stage > 0 || layout.tp > 1);
  return dtensors ? kShardedEightBits : "adamw_bnb_8bit";
}

// Accelerate's FSDP would widen bf16 weights again. DeepSpeed's config has keys that stop it.
bool mixes_precision(const Training& training) {
  return training.precision != Precision::fp32 &&
         (training.master_weights || training.framework == Framework::deepspeed);
}

std::optional<LaunchLimit> attention_limit(const Job& job, const Layout& layout) {
  const Training& training = job.training;
  if (!loads_from_transformers(training) || training.attention == Attention::unfused) return {};
  if (!has_flash(job.model) && !(has_sdpa(job.model) && runs_sdpa(training, layout)))
    return LaunchLimit{"training.attention",
                       "transformers has no such kernel for this model; leave it out"};
  if (job.model.attention_sinks && training.attention != Attention::flash3)
    return LaunchLimit{"training.attention",
                       "transformers has no such kernel with sinks; leave it out"};
  if (!has_sdpa(job.model) && runs_sdpa(training, layout))
    return LaunchLimit{"training.attention", "sdpa cannot cap this model's scores; use flash2"};
  return {};
}

std::optional<LaunchLimit> argument_limit(const Job& job, const Layout& layout) {
  const Training& training = job.training;
  if (job.model.head > 0)
    return LaunchLimit{
        "model.head",
        "TRL's SFT trains a language model; bring the critic's or classifier's trainer"};
  if (training.loss != Loss::gathered && training.loss != Loss::chunked)
    return LaunchLimit{
        "training.loss",
        "the Trainer's is gathered, and TRL's chunked; use one of them, or bring the loss"};
  if (training.optimizer == Optimizer::adam_bf16 && training.framework == Framework::transformers)
    return LaunchLimit{
        "training.optimizer",
        "the Trainer has no Adam with bf16 moments; use adam or adam-8bit, or bring one"};
  if (training.lora.modules_to_save != 0 && !has_llama_names(job.model))
    return LaunchLimit{"training.lora.modules_to_save",
                       "this model calls its tables otherwise; name them in your own LoraConfig"};
  if (const std::optional<LaunchLimit> limit = experts_limit(job)) return limit;
  Training in_trl = training;
  in_trl.lora.fp32_adapters = false;
  const bool fsdp = training.framework == Framework::transformers && layout.zero_stage > 0;
  if (fsdp && mixes_trained_widths(in_trl))
    return LaunchLimit{"training.lora.fp32_adapters",
                       "TRL narrows them, and FSDP then refuses DoRA's fp32 lengths; use "
                       "zero_stage 0, or bring the trainer"};
  if (training.lora.quantize_experts && job.model.experts > 0)
    return LaunchLimit{"training.lora.quantize_experts",
                       "transformers quantises only linear modules, which its experts are not; "
                       "leave it out, or quantise them as you load the model"};
  if (!training.master_weights && training.lora.rank > 0 &&
      training.lora.base_precision == BasePrecision::bf16 &&
      training.framework == Framework::transformers)
    return LaunchLimit{"training.master_weights",
                       "TRL leaves the adapters in fp32; leave it out, or pass "
                       "autocast_adapter_dtype=False to peft"};
  if (fsdp && !training.master_weights && training.lora.rank == 0 &&
      training.precision != Precision::fp32 && loads_router_in_fp32(job.model))
    return LaunchLimit{"training.master_weights",
                       "transformers loads this model's routers in fp32, and FSDP refuses mixed "
                       "types; leave it out, or cast the model to bf16 yourself"};
  if (layout.recompute == Recompute::selective)
    return LaunchLimit{"layout.recompute",
                       "the Trainer recomputes whole layers; use full, or wrap the modules in "
                       "torch.utils.checkpoint"};
  if (layout.recompute == Recompute::full && trainers_stride(job, layout) == 0)
    return LaunchLimit{"layout.recompute_layers",
                       "the Trainer recomputes every n-th layer; leave it out, or set "
                       "gradient_checkpointing on the first layers yourself"};
  return {};
}

void check_for_transformers(const Refusals& target, const Job& job, const Layout& layout) {
  const Training& training = job.training;
  target.require_framework(job, Framework::transformers);
  target.require_default_order(job, layout);
  target.refuse(launch_limit(job.model, training, layout));
  target.refuse(attention_limit(job, layout));
  target.require(training.master_weights || training.precision == Precision::bf16 ||
                     training.precision == Precision::fp32,
                 "training.master_weights",
                 "its fp16 and fp8 are mixed precision; leave it out, or use bf16");
  target.require(training.capacity_factor == 0, "training.capacity_factor",
                 "transformers neither drops nor pads tokens; set it to 0");
  target.require(!accelerate_shards(layout) || training.grad_precision != GradPrecision::fp32 ||
                     training.precision == Precision::fp32,
                 "training.grad_precision",
                 "its FSDP reduces in the weights' precision; leave it out");
}

std::vector<std::pair<std::string, std::string>> mesh_of(const Job& job, const Layout& layout) {
  using std::to_string;
  if (job.training.framework == Framework::deepspeed) {
    if (layout.cp == 1) return {};
    return {{"dp_shard_size", to_string(layout.dp)},
            {"sp_size", to_string(layout.cp)},
            {"sp_backend", "deepspeed"},
            {"sp_seq_length", to_string(job.training.seq_len)},
            {"sp_seq_length_is_variable", "true"},
            {"sp_attn_implementation", std::string(attention_implementation(job, layout))}};
  }
  const int shards = dp_shards(layout);
  if (!accelerate_shards(layout) || (layout.cp == 1 && shards == layout.dp)) return {};
  std::vector<std::pair<std::string, std::string>> mesh{
      {"dp_replicate_size", to_string(layout.dp / shards)},
      {"dp_shard_size", to_string(shards)},
      {"cp_size", to_string(layout.cp)}};
  // PyTorch passes keys round the ring with an all-to-all, and names the strategy after that.
  if (layout.cp > 1)
    mesh.emplace_back("cp_comm_strategy",
                      layout.cp_exchange == CpExchange::ring ? "alltoall" : "allgather");
  return mesh;
}

void add_trainer_arguments(Flags& flags, const ExportRequest& request, bool file_recomputes) {
  const Job& job = request.job;
  const Training& training = job.training;
  const Layout& layout = request.plan.layout;
  if (!generates(job)) flags.variable("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True");
  flags.add("--per_device_train_batch_size", layout.micro_batch);
  // Its default of 8 would need more memory than the plan has counted.
  flags.add_if(!job.rl, "--per_device_eval_batch_size",
               std::max(layout.micro_batch, layout.eval_batch));
  flags.add_if(job.training.label_smoothing > 0, "--label_smoothing_factor",
               fmt::format("{:#}", job.training.label_smoothing));
  flags.add("--gradient_accumulation_steps", request.plan.micro_batches);
  flags.add_if(layout.sync_each_batch, "--accelerator_config",
               R"({"gradient_accumulation_kwargs": {"sync_each_batch": true}})");
  flags.add("--bf16", training.precision == Precision::bf16 &&
                          mixes_precision(training));  // TRL's default is true
  flags.add_if(training.precision == Precision::fp16, "--fp16", true);
  flags.add("--optim", optimizer_name(job.training, layout));
  if (optimizer_name(training, layout) == kShardedEightBits)
    flags.note("This optimizer needs the torchao package.");
  flags.add_if(training.fused_kernels == true, "--use_liger_kernel", true);
  add_checkpointing(flags, job.training.lora, layout,
                    file_recomputes ? 0 : trainers_stride(job, layout));
  if (training.framework == Framework::transformers && layout.tp > 1) {
    flags.add("--save_only_model", true);
    flags.note("With tp the Trainer saves no optimizer state, so a run cannot be resumed.");
  }
  if (layout.ep > 1)
    flags.note("AutoEP finds the experts by model_type; if it cannot, add a preset_model.");
  if (const auto limit = argument_limit(job, layout))
    flags.note(
        fmt::format("Only your own program can run this {}: {}.", limit->key, limit->reason));
}

Flags torchrun_arguments(const ExportRequest& request) {
  const Job& job = request.job;
  const Layout& layout = request.plan.layout;
  const bool fsdp = job.training.framework == Framework::transformers && accelerate_shards(layout);
  const bool recomputes = fsdp && recomputes_every_layer(job, layout);
  Flags flags;
  add_trainer_arguments(flags, request, recomputes);
  if (fsdp) add_fsdp(flags, layout, recomputes);
  add_mesh_variables(flags, job, layout);
  if (job.training.precision == Precision::fp8) {
    flags.variable("ACCELERATE_MIXED_PRECISION", "fp8");
    flags.variable("ACCELERATE_FP8_BACKEND", "AO");  // torchao, which scales by tensor
    flags.variable("ACCELERATE_FP8_ENABLE_FSDP_FLOAT8_ALL_GATHER",
                   fmt::format("{}", job.training.fp8_weights));
  }
  return flags;
}

Launch trl_arguments(const ExportRequest& request) {
  const Job& job = request.job;
  const Layout& layout = request.plan.layout;
  Flags flags;
  flags.add("--dtype", loaded_dtype(job.training));  // TRL's default is float32
  flags.add("--attn_implementation", attention_implementation(job, layout));
  if (job.rl) {
    add_reward_arguments(flags, job);
  } else {
    flags.add("--max_length", job.training.seq_len);
    flags.add("--packing", job.training.document_len > 0);
  }
  // Each rank gets an equal part, and in PyTorch's cp two of them.
  flags.add_if(layout.cp > 1, "--pad_to_multiple_of",
               layout.cp * (job.training.framework == Framework::transformers ? 2 : 1));
  add_loading_options(flags, job, layout);
  add_adapters(flags, job, layout);
  return flags.launch();
}

void note_the_rest(Flags& flags, const ExportRequest& request) {
  flags.note(fmt::format("The Trainer's arguments: {}", command_line(flags.launch())));
  flags.note(fmt::format("The model and the data, as TRL's arguments: {}",
                         command_line(trl_arguments(request))));
  if (request.job.training.loss == Loss::chunked)
    flags.note("The plan counts on the chunked loss of TRL's SFTTrainer.");
  flags.note("`export --to trainer` writes a script that sets all of this, and starts the run.");
}

}  // namespace autotune
