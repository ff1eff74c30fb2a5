// The launch commands of vLLM 0.35 and SGLang 1.0.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "model/names.h"
#include "model/quantization.h"
#include "serving/replica.h"
#include "serving/rules.h"
#include "src/export/flags.h"
#include "src/export/refusals.h"
#include "src/export/shell.h"
#include "src/export/targets.h"

namespace autotune {
namespace {

constexpr double kShareDigits = 1e4;
constexpr double kSureCache = 0.9;  // the share of the predicted cache that a launch relies on

// What both commands say, in their own words.
struct Server {
  Server(const ExportRequest& request, Engine engine, std::string_view name)
      : job(request.job),
        serving(job.serving.value()),
        plan(request.plan),
        figures(plan.serving.value()),
        layout(plan.layout),
        replicas(attention_ranks(layout)),
        gpus(layout.tp * layout.pp * replicas),
        nodes(ceil_div(gpus, job.cluster.gpus_per_node)),
        refusals{name} {
    refusals.require(serving.engine == engine, "serving.engine",
                     fmt::format("the plan was made for {}; set it to {}", name_of(serving.engine),
                                 name_of(engine)));
    refusals.require(
        spreads_evenly(job.cluster, layout), "layout.tp",
        fmt::format("a server of {} GPUs does not spread evenly over {} nodes; change tp or pp",
                    gpus, nodes));
  }

  // A quantized checkpoint's scales and other weights are in a 16-bit type of its own choice.
  [[nodiscard]] std::string_view dtype() const {
    const bool half = serving.weight_precision == WeightPrecision::fp16 ||
                      (serving.kv_precision == KvPrecision::fp16 &&
                       serving.weight_precision != WeightPrecision::bf16);
    if (half) return "float16";
    return is_quantized(serving.weight_precision) && !narrows() ? "auto" : "bfloat16";
  }

  // The engine casts a 16-bit checkpoint to fp8 as it loads it. It reads any other format from the
  // checkpoint, and refuses a flag that names another method.
  [[nodiscard]] bool narrows() const {
    const Quantization& stored = job.model.quantization;
    return serving.weight_precision == WeightPrecision::fp8 && stored == Quantization{};
  }

  // "auto" is 16 bits, unless the checkpoint asks for fp8.
  [[nodiscard]] std::string_view wide_cache() const {
    if (job.model.quantization.cache == KvPrecision::automatic) return "auto";
    return serving.kv_precision == KvPrecision::fp16 ? "float16" : "bfloat16";
  }

  [[nodiscard]] std::string checkpoint_note() const {
    const std::string_view precision = name_of(serving.weight_precision);
    if (narrows())
      return "Set MODEL to the name or folder of the 16-bit checkpoint, which is cast to fp8.";
    if (serves_checkpoint(job.model, serving))
      return "Set MODEL to the checkpoint's name or folder.";
    return fmt::format("Set MODEL to the name or folder of a checkpoint in {}.", precision);
  }

  // A larger batch than the plan's would miss its targets.
  [[nodiscard]] int batch() const {
    const bool targets = serving.max_ttft_ms > 0 || serving.max_tpot_ms > 0;
    if (!targets || serving.concurrency > 0 || figures.concurrency == 0) return serving.max_batch;
    return figures.concurrency / layout.dp;
  }

  // The job's own, or else the one that gives the same cache.
  [[nodiscard]] double fraction(bool with_warmup) const {
    if (serving.max_memory + serving.reserved_memory + job.cluster.memory_margin == 0 &&
        (with_warmup || !plan.tight))
      return serving.memory_fraction;
    Bytes most = 0;
    for (const Stage& stage : plan.stages)
      most = std::max(most, stage.required_bytes -
                                (with_warmup ? 0 : stage.memory.activations + stage.memory.logits));
    return std::fmin(1, std::floor(kShareDigits * static_cast<double>(most) /
                                   static_cast<double>(plan.capacity_bytes)) /
                            kShareDigits);
  }

  void add_common(Flags& flags, std::string_view partition) const {
    flags.add("--dtype", dtype());
    flags.add_if(narrows(), "--quantization", "fp8");
    if (job.model.layers % layout.pp != 0)
      flags.variable(
          partition,
          fmt::format("{}", fmt::join(layers_by_stage(job.model.layers, layout.pp), ",")));
    flags.note(checkpoint_note());
    if (layout.dp > replicas)
      flags.note(
          fmt::format("This is one of {} servers. Start each on {} GPUs and a port of its own, "
                      "behind a load balancer.",
                      layout.dp / replicas, gpus));
    if (nodes > 1)
      flags.note(
          fmt::format("Run it on each of a server's {} nodes, with NODE_RANK from 0 and HEAD as "
                      "the first one's address.",
                      nodes));
  }

  const Job& job;
  const Serving& serving;
  const Estimate& plan;
  const ServingFigures& figures;
  const Layout& layout;
  const int replicas;  // in one server
  const int gpus;
  const int nodes;
  const Refusals refusals;
};

// `start` and `end` are shell code, with the variables that the user sets.
Launch with_command(const Flags& flags, std::string_view start, std::string_view end) {
  Launch launch = flags.launch();
  for (const auto& [name, value] : launch.environment)
    launch.text += fmt::format("export {}={}\n", name, shell_quote(value));
  launch.text += start;
  for (const std::string& argument : launch.arguments)
    launch.text += (argument.starts_with("--") ? " \\\n  " : " ") + shell_quote(argument);
  launch.text += end.empty() ? "\n" : fmt::format(" \\\n  {}\n", end);
  return launch;
}

// vLLM does not start if its cache cannot hold the limit. With "auto" it takes the model's context,
// or as much of it as its real cache holds; of LongRoPE, though, only the unscaled part.
std::string vllm_length_limit(const Server& server) {
  const Serving& serving = server.serving;
  const Model& model = server.job.model;
  if (serving.max_model_len > 0) return std::to_string(serving.max_model_len);
  const std::int64_t request = serving.input_tokens + serving.output_tokens;
  const std::int64_t longest = std::max(request, server.figures.longest_request);
  const auto held = static_cast<std::int64_t>(
      kSureCache * static_cast<double>(server.figures.kv_blocks * serving.block_size));
  const bool whole_context = longest == model.context_length || longest == model.max_positions;
  if (longest <= held && (whole_context || !serving.chunked_prefill))
    return std::to_string(longest);
  if (serving.chunked_prefill && model.rotary_scaling != RotaryScaling::other) return "auto";
  return std::to_string(std::max(request, held));
}

std::string_view vllm_cache_type(const Server& server) {
  const KvPrecision precision = server.serving.kv_precision;
  if (precision == KvPrecision::int8) return "int8_per_token_head";
  if (precision == KvPrecision::int4) return "int4_per_token_head";
  return precision == KvPrecision::fp8 ? "fp8" : server.wide_cache();
}

}  // namespace

Launch export_vllm(const ExportRequest& request) {
  const Server server(request, Engine::vllm, "vLLM");
  const Serving& serving = server.serving;
  const Layout& layout = server.layout;
  Flags flags;
  flags.add("--tensor-parallel-size", layout.tp);
  flags.add_if(layout.pp > 1, "--pipeline-parallel-size", layout.pp);
  flags.add_if(server.replicas > 1, "--data-parallel-size", server.replicas);
  flags.add_if(layout.ep > 1, "--enable-expert-parallel");
  flags.add_if(server.nodes > 1, "--nnodes", server.nodes);
  server.add_common(flags, "VLLM_PP_LAYER_PARTITION");
  flags.add("--kv-cache-dtype", vllm_cache_type(server));
  flags.add("--block-size", serving.block_size);
  flags.add("--gpu-memory-utilization", server.fraction(true));
  flags.add("--max-model-len", vllm_length_limit(server));
  flags.add("--max-num-batched-tokens", serving.max_prefill_tokens);
  flags.add("--max-num-seqs", server.batch());
  flags.add_if(!serving.chunked_prefill, "--no-enable-chunked-prefill");
  if (serving.block_size % 16 != 0)
    flags.note("vLLM's usual attention kernels need a block size that is a multiple of 16.");
  return with_command(
      flags, R"(vllm serve "${MODEL:?}")",
      server.nodes > 1
          ? R"(--master-addr "${HEAD:?}" --node-rank "${NODE_RANK:?}" $([ "$NODE_RANK" = 0 ] || echo --headless))"
          : "");
}

// Its tp spans the replicas that share experts, and it divides its limits among them.
Launch export_sglang(const ExportRequest& request) {
  const Server server(request, Engine::sglang, "SGLang");
  const Serving& serving = server.serving;
  const Layout& layout = server.layout;
  server.refusals.require(
      serving.kv_precision != KvPrecision::fp16 || server.wide_cache() == "auto",
      "serving.kv_precision", "it has no flag for fp16 in place of a checkpoint's fp8; use bf16");
  Flags flags;
  flags.add("--tp-size", layout.tp * server.replicas);
  flags.add_if(layout.pp > 1, "--pp-size", layout.pp);
  flags.add_if(layout.ep > 1, "--ep-size", layout.ep);
  if (server.replicas > 1) {
    flags.add("--attn-dp-size", server.replicas);
    flags.add("--enable-dp-lm-head");
    flags.add("--moe-a2a-backend", "deepep");
    flags.note("The all-to-all needs DeepEP installed.");
  }
  flags.add_if(server.nodes > 1, "--nnodes", server.nodes);
  server.add_common(flags, "SGLANG_PP_LAYER_PARTITION");
  flags.add("--kv-cache-dtype",
            serving.kv_precision == KvPrecision::fp8 ? "fp8_e4m3" : server.wide_cache());
  flags.add("--page-size", serving.block_size);
  flags.add("--mem-fraction-static", server.fraction(false));
  // Without the flag it takes the model's context, and turns away only what its cache cannot hold.
  flags.add_if(serving.max_model_len > 0, "--context-length", serving.max_model_len);
  flags.add(
      "--chunked-prefill-size",
      serving.chunked_prefill ? std::int64_t{serving.max_prefill_tokens} * server.replicas : -1);
  flags.add("--max-prefill-tokens", serving.max_prefill_tokens);
  flags.add("--max-running-requests", std::int64_t{server.batch()} * server.replicas);
  return with_command(
      flags, R"(python3 -m sglang.launch_server --model-path "${MODEL:?}")",
      server.nodes > 1 ? R"(--dist-init-addr "${HEAD:?}:20000" --node-rank "${NODE_RANK:?}")" : "");
}

}  // namespace autotune
