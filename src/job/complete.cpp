#include <fmt/format.h>

#include <algorithm>

#include "autotune/autotune.h"
#include "model/core/architecture.h"
#include "model/core/framework.h"
#include "model/core/names.h"
#include "model/core/transformers.h"
#include "model/layers/graphs.h"
#include "model/layers/lora.h"
#include "model/rules/rules.h"
#include "rl/library.h"
#include "src/job/complete_rl.h"
#include "src/job/complete_serving.h"
#include "src/job/engine_attention.h"
#include "src/job/fields.h"
#include "src/job/job_file.h"
#include "src/job/model/complete_model.h"
#include "src/job/model/traced.h"
#include "src/job/model/vision.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

[[noreturn]] void refuse(const std::string& key, std::string_view complaint) {
  throw Error(key, fmt::format("{} {}", key, complaint));
}

void complete_device(Device& device) {
  if (device == Device{}) refuse("cluster.gpu", "is missing; name a device, such as h100");
  check_fields(fields_of(device), "cluster.gpu");
  if (device.name.empty()) device.name = "custom";
  // TF32 runs at half the 16-bit rate on every device that has it.
  if (device.fp32_tflops == 0) device.fp32_tflops = device.bf16_tflops / 2;
  if (device.power_w > 0 && device.max_power_w == 0)
    refuse("cluster.gpu.power_w",
           "is a cap below the device's own limit; give that as max_power_w");
}

// A domain that is simply the device's usual node follows the cluster's node.
int default_domain(const Cluster& cluster) {
  const Device& gpu = cluster.gpu;
  if (gpu.nvlink_domain > gpu.gpus_per_node) return gpu.nvlink_domain;
  if (gpu.nvlink_domain == 0 || gpu.nvlink_domain == gpu.gpus_per_node) {
    return cluster.gpus_per_node;
  }
  return std::min(gpu.nvlink_domain, cluster.gpus_per_node);
}

void complete_cluster(Cluster& cluster) {
  complete_device(cluster.gpu);
  check_fields(fields_of(cluster), "cluster");

  if (cluster.gpus_per_node == 0) cluster.gpus_per_node = cluster.gpu.gpus_per_node;
  if (cluster.nvlink_domain == 0) cluster.nvlink_domain = default_domain(cluster);
  if (cluster.nvlink_domain % cluster.gpus_per_node != 0 &&
      cluster.gpus_per_node % cluster.nvlink_domain != 0) {
    refuse("cluster.nvlink_domain",
           fmt::format("= {} does not line up with nodes of {} GPUs; use a multiple or a divisor",
                       cluster.nvlink_domain, cluster.gpus_per_node));
  }

  if (cluster.node_network_gbit == 0) {
    cluster.node_network_gbit = cluster.gpu.nic_gbit * cluster.gpus_per_node;
  }
  if (cluster.node_network_gbit == 0) {
    refuse("cluster.node_network_gbit", "is missing; give it, or the device's nic_gbit");
  }

  // Who has part of a node has that part of its memory.
  if (cluster.host_memory == 0) {
    cluster.host_memory =
        cluster.gpu.host_memory_per_gpu * std::min(cluster.gpus, cluster.gpus_per_node);
  }

  if (cluster.memory_margin >= cluster.gpu.memory) {
    constexpr double kGiB = 1 << 30;
    refuse("cluster.memory_margin",
           fmt::format("= {:.2f} GiB leaves nothing of the device's {:.2f} GiB; lower it",
                       static_cast<double>(cluster.memory_margin) / kGiB,
                       static_cast<double>(cluster.gpu.memory) / kGiB));
  }
}

void check_nvfp4(const Training& training, const Device& gpu) {
  if (gpu.architecture != Architecture::blackwell || gpu.fp4_tflops == 0) {
    refuse(
        "training.precision",
        fmt::format("= nvfp4 needs a Blackwell module with fp4_tflops, which {} is not; use bf16",
                    gpu.name));
  }
  if (!spec_of(training.framework).has_nvfp4) {
    refuse("training.precision",
           fmt::format("= nvfp4 is modelled for megatron alone, not {}; use fp8 or bf16",
                       name_of(training.framework)));
  }
  if (training.lora.rank > 0 || training.optimizer == Optimizer::muon)
    refuse("training.precision", "= nvfp4 is not modelled with lora or muon; use fp8 or bf16");
}

void check_precision(const Training& training, const Device& gpu) {
  if (training.precision == Precision::nvfp4) check_nvfp4(training, gpu);
  const bool old = lacks_bf16(gpu.architecture);
  if ((training.precision == Precision::fp8 && (old || gpu.fp8_tflops == 0)) ||
      (training.precision == Precision::bf16 && old)) {
    refuse("training.precision",
           fmt::format("= {} does not exist on {}; use {}", name_of(training.precision), gpu.name,
                       old ? "fp16" : "bf16"));
  }
  if (training.precision == Precision::fp32 && training.grad_precision == GradPrecision::bf16) {
    refuse("training.grad_precision", "cannot be 16-bit with precision = fp32; use fp32");
  }
}

GradPrecision default_grad_precision(const Training& training) {
  if (training.precision == Precision::fp32) return GradPrecision::fp32;
  // torchtitan still reduces in fp32 what it then stores in 16 bits.
  const bool narrow = !training.master_weights && !spec_of(training.framework).always_wraps;
  if (training.precision == Precision::fp16 || narrow) return GradPrecision::bf16;
  return spec_of(training.framework).grad_precision;
}

Attention default_attention(Precision precision, Architecture architecture) {
  if (precision == Precision::fp32 || lacks_bf16(architecture)) {
    return Attention::unfused;
  }
  const bool recent =
      architecture == Architecture::hopper || architecture == Architecture::blackwell;
  return recent ? Attention::cudnn : Attention::flash2;
}

void check_attention(const Training& training, const Device& gpu) {
  const Attention kernel = training.attention;
  if (kernel == Attention::unfused) return;
  if (training.precision == Precision::fp32) {
    refuse("training.attention",
           fmt::format("= {} has no fp32 kernel; use unfused", name_of(kernel)));
  }
  // flash1 also stands for the memory-efficient kernel of PyTorch's sdpa, which every GPU has.
  const bool portable = kernel == Attention::flash1 && (gpu.architecture != Architecture::volta ||
                                                        loads_from_transformers(training));
  if ((lacks_bf16(gpu.architecture) && !portable) ||
      (kernel == Attention::flash3 && gpu.architecture != Architecture::hopper) ||
      (kernel == Attention::cudnn && is_amd(gpu.architecture))) {
    refuse("training.attention",
           fmt::format("= {} does not run on {} ({}); use {}", name_of(kernel), gpu.name,
                       name_of(gpu.architecture),
                       name_of(default_attention(training.precision, gpu.architecture))));
  }
}

void complete_training(Training& training, const Model& model, const Device& gpu) {
  check_fields(fields_of(training), "training");
  check_precision(training, gpu);
  if (training.grad_precision == GradPrecision::automatic) {
    training.grad_precision = default_grad_precision(training);
  }
  if (training.attention == Attention::automatic) {
    training.attention = default_attention(training.precision, gpu.architecture);
    if (spec_of(training.framework).transformer_engine)
      training.attention = engine_attention(training.attention, model, gpu.architecture);
    training.attention = loadable_attention(model, training, gpu.architecture, training.attention);
  }
  check_attention(training, gpu);
  if (training.loss == Loss::automatic) training.loss = spec_of(training.framework).loss;
  if (!training.fused_kernels) training.fused_kernels = spec_of(training.framework).fused_kernels;
}

// One section turns these on.
void check_turned_on(const Job& job, const std::string& section, bool cuda_graphs,
                     bool ep_overlap) {
  const Training& training = job.training;
  if ((cuda_graphs || ep_overlap) && !spec_of(training.framework).has_speedups) {
    refuse(section + (cuda_graphs ? ".cuda_graphs" : ".ep_overlap"),
           fmt::format("is modelled for megatron alone, not {}; leave it out",
                       name_of(training.framework)));
  }
  if (ep_overlap && !takes_ep_overlap(job.model, training)) {
    refuse(section + ".ep_overlap",
           "needs experts, at most one MTP layer and a precision other than fp32; turn it off");
  }
}

void check_speedups(const Job& job) {
  const Training& training = job.training;
  check_turned_on(job, "training", training.cuda_graphs, training.ep_overlap);
  const auto asks = [](OpenFlag stated, const std::vector<bool>& choices) {
    return stated.is_open() && std::count(choices.begin(), choices.end(), true) > 0;
  };
  for (const auto& [section, choices] :
       {std::pair{"layout", &job.layout}, {"current", &job.current}}) {
    check_turned_on(job, section, asks(training.cuda_graphs, choices->cuda_graphs),
                    asks(training.ep_overlap, choices->ep_overlap));
  }
  const GraphScope scope = training.cuda_graph_scope;
  if (scope != 0 && !training.cuda_graphs)
    refuse("training.cuda_graph_scope", "needs cuda_graphs: true; set that, or leave it out");
  if ((scope & graphs::step) != 0 && scope != graphs::step)
    refuse("training.cuda_graph_scope", "has step, which captures all else too; give it alone");
  if (training.expert_imbalance > 1 && training.capacity_factor > 0) {
    refuse("training.expert_imbalance",
           "has no effect on experts that capacity_factor pads; leave one of them out");
  }
  if (training.document_len > 0 &&
      (training.attention == Attention::unfused || !spec_of(training.framework).packs_documents)) {
    refuse("training.document_len",
           "saves nothing where documents are only masked, as with unfused attention and in "
           "megatron-deepspeed; leave it out");
  }
}

// A scope that leaves nothing of the model out is the default.
void complete_graph_scope(Training& training, const Model& model) {
  if (training.cuda_graph_scope == 0) return;
  Training usual = training;
  usual.cuda_graph_scope = 0;
  const auto alike = [&](const Block& block) {
    return has_graph(training, *block.kind) == has_graph(usual, *block.kind);
  };
  if (std::ranges::all_of(Towers(model).blocks, alike)) training = usual;
}

void check_fp8_recipe(const Training& training, const Device& gpu) {
  const Fp8Recipe recipe = training.fp8_recipe;
  if (training.precision != Precision::fp8 || recipe == Fp8Recipe::tensorwise) return;
  const bool blackwell = gpu.architecture == Architecture::blackwell;
  const bool scales = has_microscaling(gpu.architecture) || gpu.architecture == Architecture::cdna4;
  if ((recipe == Fp8Recipe::mxfp8 && !scales) ||
      (recipe == Fp8Recipe::blockwise && !blackwell && gpu.architecture != Architecture::hopper)) {
    refuse("training.fp8_recipe",
           fmt::format("= {} does not run on {}; use tensorwise", name_of(recipe), gpu.name));
  }
  if (!spec_of(training.framework).has_fp8_recipes) {
    refuse("training.fp8_recipe", fmt::format("= {} does not exist in {}; use tensorwise",
                                              name_of(recipe), name_of(training.framework)));
  }
}

void check_update(const Training& training) {
  const FrameworkSpec& spec = spec_of(training.framework);
  if (!training.master_weights && !spec.drops_master) {
    refuse("training.master_weights",
           fmt::format("must be true: {} always has them; optimizer: adam-bf16 saves what it can",
                       spec.name));
  }
  if (!training.fused_optimizer &&
      (spec.sharder != SharderKind::fsdp || training.optimizer != Optimizer::adam)) {
    refuse(
        "training.fused_optimizer",
        "= false is PyTorch's own Adam, which this framework or optimizer replaces; leave it out");
  }
}

void check_smoothing(const Job& job) {
  const Training& training = job.training;
  if (training.label_smoothing == 0) return;
  if (job.rl || !spec_of(training.framework).has_trainer()) {
    refuse(
        "training.label_smoothing",
        "is the Trainer's, in supervised training; leave it out, or use framework: transformers");
  }
  if (training.loss != Loss::gathered) {
    refuse("training.loss",
           fmt::format("= {} does not make all logits, which label_smoothing reads; use gathered",
                       name_of(training.loss)));
  }
}

void check_optimizer(const Training& training) {
  const Optimizer optimizer = training.optimizer;
  if (optimizer == Optimizer::adam) return;
  const auto refuse_with = [&](std::string_view what) {
    refuse("training.optimizer", fmt::format("= {} {}; use adam", name_of(optimizer), what));
  };
  const auto framework = name_of(training.framework);
  const FrameworkSpec& spec = spec_of(training.framework);
  if ((spec.optimizers & optimizer_bit(optimizer)) == 0)
    refuse_with(fmt::format("is not among the optimizers that are modelled for {}", framework));
  const bool muon = optimizer == Optimizer::muon;
  if (muon && training.lora.rank > 0) refuse_with("is not modelled for lora's adapters");
  if ((muon && !spec.muon_takes_fp16 && training.precision == Precision::fp16) ||
      (optimizer == Optimizer::adam_bf16 && spec.adam_bf16_needs_bf16 &&
       activation_precision(training.precision) != Precision::bf16)) {
    refuse_with(fmt::format("does not run with precision = {} in {}", name_of(training.precision),
                            framework));
  }
}

void complete_positions(Model& model, int seq_len, const char* key) {
  if (model.positions != Positions::learned) return;
  if (model.max_positions == 0) model.max_positions = seq_len;
  if (model.max_positions < seq_len) {
    refuse(key,
           fmt::format("= {} is more than the model's {} learned positions; shorten it, or raise "
                       "model.max_positions",
                       seq_len, model.max_positions));
  }
}

void complete_task(Job& job) {
  if (!job.model.traced.empty()) complete_traced_job(job);
  if (job.serving) {
    if (job.rl)
      throw Error("serving", "serving cannot stand beside rl; put the engine's keys in rl.rollout");
    if (job.training != Training{}) throw Error("serving", std::string(kBothTasks));
    complete_serving(*job.serving, job.model, job.cluster.gpu);
    const int request = job.serving->input_tokens + job.serving->output_tokens;
    return complete_positions(job.model, std::max(job.serving->max_model_len, request),
                              "serving.max_model_len");
  }
  if (job.rl) job.training = closed_by_library(job.training, *job.rl, job.cluster.gpu);
  complete_training(job.training, job.model, job.cluster.gpu);
  check_images(job);
  check_speedups(job);
  complete_graph_scope(job.training, job.model);
  check_update(job.training);
  check_smoothing(job);
  check_optimizer(job.training);
  job.training.lora.targets = whole_targets(job.model, job.training.lora.targets);
  check_lora(job.model, job.training);
  check_fp8_recipe(job.training, job.cluster.gpu);
  complete_positions(job.model, job.training.seq_len, "training.seq_len");
  if (job.rl) complete_rl(job);
}

}  // namespace

Cluster complete(Cluster cluster) {
  complete_cluster(cluster);
  return cluster;
}

Job complete(Job job) {
  try {
    if (job.model == Model{}) {
      refuse("model", "is missing; give a preset such as llama3-8b, a config.json or a map");
    }
    job.model = complete_model(job.model);
    complete_cluster(job.cluster);
    complete_task(job);
    check_fields(fields_of(job.layout), "layout");
    if (job.current != LayoutChoices{}) check_fields(fields_of(job.current), "current");
  } catch (const Error& error) {
    throw located(job, error);
  }
  return job;
}

}  // namespace autotune
