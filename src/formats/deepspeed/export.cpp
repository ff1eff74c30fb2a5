// ds_config.json, for DeepSpeed 0.20.3.

#include "src/formats/trainer/export.h"
#include "model/core/deepspeed_sizes.h"
#include "model/state/offload.h"
#include "src/formats/export/refusals.h"
#include "src/formats/export/settings.h"

namespace autotune {
namespace {

constexpr Refusals kDeepSpeedConfig{"DeepSpeed's config"};

bool widens_gradients(const Training& training) {
  return training.grad_precision == GradPrecision::fp32 && training.precision != Precision::fp32;
}

void check_for_deepspeed(const Job& job, const Layout& layout) {
  const Refusals& config = kDeepSpeedConfig;
  config.require_framework(job, Framework::deepspeed);
  config.refuse(launch_limit(job.model, job.training, layout));
  config.refuse(attention_limit(job, layout));
  config.require(job.training.precision != Precision::fp8, "training.precision",
                 "it has no fp8 training; use bf16");
  config.require(job.training.master_weights || job.training.precision != Precision::fp16,
                 "training.master_weights",
                 "in fp16 it always has them; leave it out, or use bf16");
  config.require(layout.zero_stage > 0 || !widens_gradients(job.training),
                 "training.grad_precision",
                 "without ZeRO, gradients are as wide as the weights; use zero_stage 1");
  config.require_default_order(job, layout);
  config.require(job.model.experts == 0 || job.training.capacity_factor == 0,
                 "training.capacity_factor", "AutoEP neither drops nor pads tokens; set it to 0");
}

void set_data_types(Settings& file, const Training& training, const Layout& layout) {
  file.set("bf16.enabled", training.precision == Precision::bf16);
  if (training.optimizer == Optimizer::adam_bf16 ||
      (!training.master_weights && training.precision == Precision::bf16)) {
    file.set("bf16.bf16_master_weights_and_grads", true);
    file.set("bf16.bf16_optimizer_states", true);
  }
  file.set("fp16.enabled", training.precision == Precision::fp16);
  if (!widens_gradients(training)) return;
  file.set_word("data_types.grad_accum_dtype", "fp32");
  // From stage 2 on, the plan's buckets are as wide as the weights.
  if (layout.zero_stage < 2) file.set_word("communication_data_type", "fp32");
}

// DeepSpeed builds the optimizer, so that offload gets its Adam for the host.
void set_ds_optimizer(Settings& file, Optimizer optimizer) {
  file.set_word("gradient_clipping", "auto");
  if (optimizer == Optimizer::adam_8bit) return file.set("zero_allow_untested_optimizer", true);
  file.set_word("optimizer.type", optimizer == Optimizer::muon ? "Muon" : "AdamW");
  for (const std::string_view key : {"lr", "betas", "eps", "weight_decay"})
    file.set_word(fmt::format("optimizer.params.{}", key), "auto");
}

void set_zero(Settings& file, const Estimate& plan) {
  const Layout& layout = plan.layout;
  file.set("zero_optimization.stage", layout.zero_stage);
  if (layout.zero_stage > 0) file.set("zero_optimization.overlap_comm", layout.dp_overlap);
  for (const DeepSpeedSize& size : kDeepSpeedSizes) {
    if (size.applies_to(layout))
      file.set(fmt::format("zero_optimization.{}", size.name), layout.*size.value);
  }
  if (layout.zero_stage == 3 && !layout.reshard_after_forward) {
    // A weight's next use is at most a forward and a backward pass away.
    file.set("zero_optimization.stage3_max_reuse_distance", 2 * plan.parameters);
    file.set("zero_optimization.stage3_max_live_parameters", 2 * plan.parameters);
  }
  // The Trainer saves no weights without it, under AutoTP at any stage.
  if (layout.zero_stage == 3 || layout.tp > 1)
    file.set("zero_optimization.stage3_gather_16bit_weights_on_model_save", true);
  const auto offload = [&file](std::string_view what) {
    file.set_word(fmt::format("zero_optimization.offload_{}.device", what), "cpu");
    file.set(fmt::format("zero_optimization.offload_{}.pin_memory", what), true);
  };
  if (offloads_optimizer(layout.offload)) offload("optimizer");
  if (offloads_parameters(layout.offload)) offload("param");
  if (offloads_activations(layout.offload))
    file.set("activation_checkpointing.cpu_checkpointing", true);
}

void set_ds_parallelism(Settings& file, const Job& job, const Layout& layout) {
  if (layout.tp > 1) {
    file.set("tensor_parallel.autotp_size", layout.tp);
    // A tied embedding is split with the head.
    if (!job.model.tied_embeddings) file.set("tensor_parallel.vocab_parallel_embedding", true);
  }
  if (layout.ep > 1) {
    file.set("expert_parallel.enabled", true);
    file.set("expert_parallel.autoep_size", layout.ep);
    file.set("expert_parallel.use_grouped_mm", job.training.grouped_gemm);
  }
  if (layout.cp == 1) return;
  file.set("data_parallel_size", layout.dp);
  file.set("sequence_parallel_size", layout.cp);
}

}  // namespace

Settings deepspeed_config(const ExportRequest& request) {
  const Job& job = request.job;
  const Layout& layout = request.plan.layout;
  check_for_deepspeed(job, layout);

  Settings file;
  // The Trainer checks a number against all ranks, as if each had its own samples.
  if (layout.tp * layout.cp == 1) file.set("train_batch_size", job.training.global_batch);
  file.set("train_micro_batch_size_per_gpu", layout.micro_batch);
  file.set("gradient_accumulation_steps", request.plan.micro_batches);
  set_data_types(file, job.training, layout);
  set_ds_optimizer(file, job.training.optimizer);
  set_zero(file, request.plan);
  if (job.training.optimizer == Optimizer::muon && layout.zero_stage == 3)
    file.set("zero_optimization.reduce_scatter", false);  // which its Muon refuses
  set_ds_parallelism(file, job, layout);
  return file;
}

Launch export_deepspeed(const ExportRequest& request) {
  const Settings file = deepspeed_config(request);
  Flags flags;
  flags.note("The Trainer fills in what is \"auto\"; without it, put your own values there.");
  if (request.plan.layout.cp > 1) {
    flags.note(
        "The file makes Ulysses' groups, but does not change attention: launch with `export --to "
        "trainer`, or register UlyssesSPAttentionHF in the script.");
  }
  add_trainer_arguments(flags, request, false);
  note_the_rest(flags, request);
  return flags.launch_with(file.json());
}

}  // namespace autotune
