// The launch command of vLLM 0.35.

#include <fmt/format.h>

#include "model/layers/quantization.h"
#include "src/formats/export/server.h"

namespace autotune {
namespace {

constexpr double kSureCache = 0.9;  // the share of the predicted cache that a launch relies on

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

// What a block must be a multiple of, for the kernel that vLLM prefers.
int vllm_block_unit(const Server& server) {
  const Model& model = server.job.model;
  if (model.kv_lora_rank == 0) return 16;
  if (server.gpu == Architecture::blackwell) return model.index_top_k > 0 ? 64 : 32;
  const bool narrow =
      server.gpu == Architecture::hopper && server.serving.kv_precision == KvPrecision::fp8;
  return model.index_top_k > 0 || narrow ? 64 : 16;
}

void require_vllm_kernels(const Server& server, int block_size) {
  const Model& model = server.job.model;
  const Refusals& refusals = server.refusals;
  const int unit = vllm_block_unit(server);
  refusals.require(block_size % unit == 0, "serving.block_size",
                   fmt::format("its attention kernel for this job needs a multiple of {}, and not "
                               "{}; use one, or leave the key out",
                               unit, block_size));
  refusals.require(model.kv_lora_rank == 0 || server.serving.kv_precision != KvPrecision::fp8 ||
                       server.gpu >= Architecture::ada,
                   "serving.kv_precision",
                   "latent attention reads an fp8 cache only from Ada on; use 16 bits");
  if (!serves_checkpoint(model, server.serving)) return;
  refusals.require(model.quantization.method != "bitsandbytes", "model",
                   "it has no method for bitsandbytes; use sglang, or another checkpoint");
  refusals.require(!model.quantization.act_order, "model",
                   "it does not load GPTQ with desc_act; use sglang, or another checkpoint");
}

}  // namespace

Launch export_vllm(const ExportRequest& request) {
  const Server server(request, Engine::vllm, "vLLM");
  const Serving& serving = server.serving;
  const Layout& layout = server.layout;
  // vLLM enlarges the block for a recurrent state by itself, to a multiple of the one it is given.
  const int block_size = server.job.serving.value().block_size;
  require_vllm_kernels(server, block_size);
  Flags flags;
  flags.add("--tensor-parallel-size", layout.tp);
  flags.add_if(layout.pp > 1, "--pipeline-parallel-size", layout.pp);
  flags.add_if(server.replicas > 1, "--data-parallel-size", server.replicas);
  flags.add_if(layout.ep > 1, "--enable-expert-parallel");
  flags.add_if(server.replicas > 1, "--all2all-backend", "allgather_reducescatter");
  flags.add_if(server.nodes > 1, "--nnodes", server.nodes);
  server.add_common(flags, "VLLM_PP_LAYER_PARTITION");
  flags.add_if(serves_checkpoint(server.job.model, serving) &&
                   server.job.model.quantization.method == "fbgemm_fp8",
               "--allow-deprecated-quantization");
  flags.add("--kv-cache-dtype", vllm_cache_type(server));
  flags.add("--block-size", block_size);
  flags.add_if(server.has_states(), "--mamba-ssm-cache-dtype", "float32");
  flags.add_if(server.has_states(), "--no-enable-prefix-caching");
  flags.add("--gpu-memory-utilization", server.fraction(true));
  flags.add("--max-model-len", vllm_length_limit(server));
  flags.add("--max-num-batched-tokens", serving.max_prefill_tokens);
  flags.add("--max-num-seqs", server.batch());
  flags.add_if(!serving.chunked_prefill, "--no-enable-chunked-prefill");
  return with_command(
      flags, R"(vllm serve "${MODEL:?}")",
      server.nodes > 1
          ? R"(--master-addr "${HEAD:?}" --node-rank "${NODE_RANK:?}" $([ "$NODE_RANK" = 0 ] || echo --headless))"
          : "");
}

}  // namespace autotune
