// The config file of `accelerate launch`, for Accelerate 1.16.

#include "model/names.h"
#include "model/offload.h"
#include "src/export/refusals.h"
#include "src/export/settings.h"
#include "src/export/trainer.h"

namespace autotune {
namespace {

constexpr Refusals kAccelerateConfig{"Accelerate's config"};

void check_for_accelerate(const Job& job, const Layout& layout) {
  const Refusals& config = kAccelerateConfig;
  const Training& training = job.training;
  config.require_framework(job, Framework::transformers);
  config.require_default_order(job, layout);
  config.refuse(launch_limit(job.model, training, layout));
  config.require(training.capacity_factor == 0, "training.capacity_factor",
                 "transformers neither drops nor pads tokens; set it to 0");
  config.require(layout.zero_stage == 0 || training.grad_precision != GradPrecision::fp32 ||
                     training.precision == Precision::fp32,
                 "training.grad_precision",
                 "its FSDP reduces in the weights' precision; leave it out");
}

void set_machines(Settings& file, std::string_view type, const Cluster& cluster) {
  const Nodes nodes = nodes_of(cluster);
  kAccelerateConfig.require(
      nodes.count * nodes.gpus_each == cluster.gpus, "cluster.gpus",
      fmt::format("it starts as many ranks on every node; use a multiple of {}", nodes.gpus_each));
  file.set_word("compute_environment", "LOCAL_MACHINE");
  file.set_word("distributed_type", type);
  file.set("num_machines", nodes.count);
  file.set("num_processes", cluster.gpus);
  file.set_word("rdzv_backend", "static");  // it keeps the nodes in the order of their ranks
}

void set_mixed_precision(Settings& file, const Training& training) {
  const Precision precision = training.precision;
  file.set_word("mixed_precision", precision == Precision::fp32 ? "no" : name_of(precision));
  if (precision != Precision::fp8) return;
  file.set_word("fp8_config.backend", "AO");  // torchao, which scales by tensor
  file.set("fp8_config.enable_fsdp_float8_all_gather", training.fp8_weights);
}

void set_fsdp(Settings& file, const Layout& layout, bool recomputes) {
  file.set("fsdp_config.fsdp_version", 2);
  file.set_word("fsdp_config.fsdp_auto_wrap_policy", "TRANSFORMER_BASED_WRAP");
  file.set("fsdp_config.fsdp_reshard_after_forward",
           layout.zero_stage == 3 && layout.reshard_after_forward);
  file.set("fsdp_config.fsdp_offload_params", offloads_parameters(layout.offload));
  file.set("fsdp_config.fsdp_activation_checkpointing", recomputes);
  file.set("fsdp_config.fsdp_activation_checkpointing_offload",
           recomputes && offloads_activations(layout.offload));
  file.set("fsdp_config.fsdp_cpu_ram_efficient_loading", layout.tp == 1);
  file.set_word("fsdp_config.fsdp_state_dict_type", "SHARDED_STATE_DICT");
}

std::string mesh_key(std::string_view name) {
  return fmt::format("parallelism_config.parallelism_config_{}", name);
}

void set_mesh(Settings& file, Flags& flags, const Layout& layout) {
  const int shards = dp_shards(layout);
  const bool hybrid = layout.zero_stage > 0 && shards < layout.dp;
  if (layout.tp == 1 && layout.cp == 1 && !hybrid) return;
  file.set(mesh_key("dp_replicate_size"), layout.dp / shards);
  file.set(mesh_key("dp_shard_size"), shards);
  file.set(mesh_key("tp_size"), layout.tp);
  file.set(mesh_key("cp_size"), layout.cp);
  if (layout.tp > 1) {
    flags.note(fmt::format("Load the model with distributed_config=DistributedConfig(tp_size={}).",
                           layout.tp));
  }
  if (layout.cp == 1) return;
  // PyTorch passes keys round the ring with an all-to-all, and names the strategy after that.
  file.set_word(mesh_key("cp_comm_strategy"),
                layout.cp_exchange == CpExchange::ring ? "alltoall" : "allgather");
}

// DeepSpeed's own file holds the plan, and Accelerate refuses to hear any of it twice.
Launch accelerate_on_deepspeed(const ExportRequest& request) {
  const Layout& layout = request.plan.layout;
  Launch launch = export_deepspeed(request);
  Settings file;
  set_machines(file, "DEEPSPEED", request.job.cluster);
  file.set_word("deepspeed_config.deepspeed_config_file", kDeepSpeedFile);
  file.set_word("deepspeed_config.deepspeed_multinode_launcher", "standard");
  file.set("deepspeed_config.zero3_init_flag", layout.zero_stage == 3);
  if (layout.cp > 1) {
    file.set(mesh_key("dp_shard_size"), layout.dp);
    file.set(mesh_key("sp_size"), layout.cp);
    file.set_word(mesh_key("sp_backend"), "deepspeed");
    file.set(mesh_key("sp_seq_length"), request.job.training.seq_len);
    file.set(mesh_key("sp_seq_length_is_variable"), true);
    file.set_word(mesh_key("sp_attn_implementation"),
                  attention_implementation(request.job, layout));
  }
  launch.text = file.yaml();
  launch.notes.insert(launch.notes.begin(),
                      fmt::format("Write {} with `export --to deepspeed`.", kDeepSpeedFile));
  return launch;
}

Launch accelerate_on_pytorch(const ExportRequest& request) {
  const Job& job = request.job;
  const Layout& layout = request.plan.layout;
  check_for_accelerate(job, layout);
  const bool fsdp = layout.zero_stage > 0;
  const bool recomputes = fsdp && recomputes_every_layer(job, layout);

  Flags flags;
  Settings file;
  set_machines(file, fsdp ? "FSDP" : job.cluster.gpus > 1 ? "MULTI_GPU" : "NO", job.cluster);
  set_mixed_precision(file, job.training);
  if (fsdp) set_fsdp(file, layout, recomputes);
  set_mesh(file, flags, layout);
  if (job.training.optimizer == Optimizer::adam_bf16)
    flags.note("The plan counts on an Adam with bf16 moments, which the script must bring.");
  add_trainer_arguments(flags, request, recomputes);
  return flags.launch_with(file.yaml());
}

}  // namespace

Launch export_accelerate(const ExportRequest& request) {
  Launch launch = request.job.training.framework == Framework::deepspeed
                      ? accelerate_on_deepspeed(request)
                      : accelerate_on_pytorch(request);
  launch.text.insert(0, nodes_of(request.job.cluster).count == 1
                            ? "#   accelerate launch --config_file FILE train.py ...\n"
                            : "#   accelerate launch --config_file FILE --machine_rank NODE "
                              "--main_process_ip HOST train.py ...\n");
  return launch;
}

}  // namespace autotune
