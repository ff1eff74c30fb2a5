#include "src/export/megatron.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <sstream>
#include <vector>

#include "model/names.h"
#include "src/input/origins.h"

namespace autotune {
namespace {

constexpr std::string_view kDefaultOrder = "tp-cp-ep-dp-pp";
constexpr std::string_view kPipelineFirstOrder = "tp-cp-ep-pp-dp";

void add_precision(Flags& flags, const Training& training, const Layout& layout) {
  const bool fp32_gradients = training.grad_precision == GradPrecision::fp32;
  if (training.precision == Precision::fp32) return;
  if (training.precision == Precision::fp16) {
    flags.add("--fp16");
    flags.add_if(fp32_gradients, "--accumulate-allreduce-grads-in-fp32");
    return;
  }
  flags.add("--bf16");
  flags.add_if(!fp32_gradients, "--grad-reduce-in-bf16");
  if (training.precision == Precision::fp8) {
    flags.add("--fp8-format", "hybrid");
    flags.add("--fp8-recipe", "tensorwise");
    flags.add_if(layout.zero_stage == 1, "--fp8-param-gather");
  }
}

void add_attention_kernel(Flags& flags, Attention attention) {
  if (attention == Attention::flash1) {
    throw inexpressible("training.attention", "they offer FlashAttention from version 2 on");
  }
  if (attention == Attention::unfused) {
    flags.add("--attention-backend", "unfused");
    return;
  }
  const bool flash = attention != Attention::cudnn;
  flags.add("--attention-backend", flash ? "flash" : "fused");
  flags.add_if(flash, "--flash-attention-version", attention == Attention::flash3 ? 3 : 2);
  flags.add("--no-create-attention-mask-in-dataloader");
}

void add_kernels(Flags& flags, const Job& job) {
  const Training& training = job.training;
  // Megatron refuses Transformer Engine's fused loss, and its own keeps an fp32 copy.
  if (training.loss != Loss::parallel) {
    throw inexpressible("training.loss",
                        fmt::format("its loss is `parallel`, never `{}`", name_of(training.loss)));
  }
  flags.add("--transformer-impl", "transformer_engine");
  add_attention_kernel(flags, training.attention);
  const bool unfused = !training.fused_kernels;
  flags.add_if(unfused, "--no-masked-softmax-fusion");
  // Left on, this fusion refuses a squared ReLU that has biases.
  flags.add_if(unfused || job.model.activation == Activation::squared_relu,
               "--no-bias-gelu-fusion");
  flags.add_if(unfused, "--no-bias-swiglu-fusion");
  flags.add_if(unfused, "--no-bias-dropout-fusion");
  flags.add_if(unfused, "--no-rope-fusion");
  if (job.model.experts == 0) return;

  flags.add("--moe-token-dispatcher-type", "alltoall");
  flags.add("--moe-router-dtype", "fp32");
  flags.add_if(job.cluster.gpu.architecture != Architecture::volta, "--moe-grouped-gemm");
  flags.add_if(training.fused_kernels, "--moe-permute-fusion");
  if (training.capacity_factor > 0) {
    flags.add("--moe-expert-capacity-factor", training.capacity_factor);
    flags.add("--moe-pad-expert-input-to-capacity");
  }
}

// Two orders number the ranks alike if the coordinates that vary stand alike in them.
std::vector<std::string> varying(std::string_view order, const Job& job, const Layout& layout) {
  using Sizes = std::map<std::string, std::int64_t>;
  std::vector<Sizes> grids{
      {{"tp", layout.tp}, {"cp", layout.cp}, {"dp", layout.dp}, {"pp", layout.pp}}};
  if (job.model.experts > 0) {
    const std::int64_t edp = job.cluster.gpus / layout.pp / layout.ep / layout.etp;
    grids.push_back({{"tp", layout.etp}, {"ep", layout.ep}, {"dp", edp}, {"pp", layout.pp}});
  }
  std::vector<std::string> found;
  for (Sizes& sizes : grids) {
    std::istringstream words{std::string(order)};
    for (std::string name; std::getline(words, name, '-');) {
      if (sizes[name] > 1) found.push_back(name);
    }
  }
  return found;
}

void add_order(Flags& flags, const Job& job, const Layout& layout) {
  const auto wanted = varying(layout.order, job, layout);
  if (layout.order != kPipelineFirstOrder && wanted == varying(kDefaultOrder, job, layout)) return;
  if (wanted != varying(kPipelineFirstOrder, job, layout)) {
    throw inexpressible("layout.order",
                        fmt::format("they offer {} and {}", kDefaultOrder, kPipelineFirstOrder));
  }
  flags.add("--use-tp-pp-dp-mapping");
}

std::string_view cp_comm_type(CpExchange exchange) {
  if (exchange == CpExchange::ring) return "p2p";
  return exchange == CpExchange::all_to_all ? "a2a" : "all_gather";
}

void add_parallelism(Flags& flags, const Job& job, const Layout& layout, const Split& split) {
  flags.add("--tensor-model-parallel-size", layout.tp);
  flags.add_if(layout.sequence_parallel, "--sequence-parallel");
  flags.add_if(layout.tp_overlap, "--tp-comm-overlap");
  flags.add("--context-parallel-size", layout.cp);
  flags.add_if(layout.cp > 1, "--cp-comm-type", cp_comm_type(layout.cp_exchange));
  if (job.model.experts > 0 || layout.ep > 1) {
    flags.add("--expert-model-parallel-size", layout.ep);
    flags.add("--expert-tensor-parallel-size", layout.etp);  // Megatron's default is tp
  }
  flags.add("--pipeline-model-parallel-size", layout.pp);
  add_split_flags(flags, job.model, split, layout.pp);
  add_order(flags, job, layout);
}

void add_optimizer(Flags& flags, const Layout& layout) {
  if (layout.zero_stage > 1) {
    throw inexpressible("layout.zero_stage", "its distributed optimizer is stage 1");
  }
  flags.add_if(layout.zero_stage == 1, "--use-distributed-optimizer");
  flags.add_if(layout.dp_overlap, "--overlap-grad-reduce");
  flags.add_if(layout.dp_overlap && layout.zero_stage == 1, "--overlap-param-gather");
}

void add_recompute(Flags& flags, const Layout& layout, const Split& split) {
  if (layout.recompute == Recompute::none) return;
  flags.add("--recompute-granularity", name_of(layout.recompute));
  if (layout.recompute == Recompute::selective) {
    flags.add_if(layout.recompute_modules != 0, "--recompute-modules");
    std::istringstream modules(join_modules(layout.recompute_modules));
    for (std::string name; std::getline(modules, name, ',');) flags.add(name);
    return;
  }
  const int each_chunk = layout.recompute_layers / layout.vpp;  // Megatron counts by chunk
  const bool all = layout.recompute_layers == 0 || each_chunk >= std::ranges::max(split.layers);
  flags.add("--recompute-method", all ? "uniform" : "block");
  flags.add("--recompute-num-layers", all ? 1 : each_chunk);
}

void add_environment(Flags& flags, const Job& job, const Layout& layout) {
  // Before Blackwell, one queue is what makes a collective start ahead of the GEMM that hides it.
  if ((layout.tp > 1 || layout.cp > 1) && job.cluster.gpu.architecture != Architecture::blackwell) {
    flags.variable("CUDA_DEVICE_MAX_CONNECTIONS", "1");
  }
  flags.variable("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True");
}

Launch launch_of(const Job& job, const Layout& layout) {
  if (job.training.framework != Framework::megatron) {
    throw inexpressible("training.framework",
                        fmt::format("the plan is made for {}", name_of(job.training.framework)));
  }
  const Split split = parse_split(layout.pipeline_layout, job.model);
  Flags flags;
  flags.note(fmt::format("Add your data, tokenizer, learning rate and number of iterations{}.",
                         job.model.experts > 0
                             ? ", and the router's load balancing (--moe-aux-loss-coeff, or "
                               "--moe-router-enable-expert-bias for sigmoid scores)"
                             : ""));
  add_environment(flags, job, layout);
  add_model_flags(flags, job, layout);
  flags.add("--seq-length", job.training.seq_len);
  flags.add("--global-batch-size", job.training.global_batch);
  flags.add("--micro-batch-size", layout.micro_batch);
  add_precision(flags, job.training, layout);
  add_kernels(flags, job);
  add_parallelism(flags, job, layout, split);
  add_optimizer(flags, layout);
  add_recompute(flags, layout, split);
  return flags.launch();
}

}  // namespace

Launch megatron_launch(const Job& job, const Layout& layout) {
  if (std::min({layout.tp, layout.pp, layout.ep, layout.etp, layout.vpp}) < 1) {
    throw Error("layout", "a layout's sizes must be at least 1");
  }
  try {
    return launch_of(complete(job), layout);
  } catch (const Error& error) {
    throw located(job, error);
  }
}

}  // namespace autotune
