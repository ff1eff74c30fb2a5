#include <fmt/format.h>

#include <algorithm>

#include "autotune/error.h"
#include "model/core/architecture.h"
#include "model/core/names.h"
#include "model/core/quantities.h"
#include "model/layers/quantization.h"
#include "serving/engine.h"
#include "src/job/complete_serving.h"
#include "src/job/fields.h"
#include "src/job/require.h"

namespace autotune {
namespace {

constexpr int kUsualTokens = 1024;  // in and out

void complete_weight_precision(Serving& serving, const Model& model, const Device& gpu) {
  const Quantization& quantization = model.quantization;
  const bool old = lacks_bf16(gpu.architecture);
  WeightPrecision& precision = serving.weight_precision;
  if (precision == WeightPrecision::automatic) {
    if (!quantization.unread.empty()) {
      throw Error("model", fmt::format("{}. Set serving.weight_precision to plan for a checkpoint "
                                       "in one of its precisions",
                                       quantization.unread));
    }
    precision = stored_precision(model);
  }
  if (precision == WeightPrecision::automatic)
    precision = old ? WeightPrecision::fp16 : WeightPrecision::bf16;
  const bool integers = precision == WeightPrecision::int8 || precision == WeightPrecision::int4;
  require_of_key(!old || integers || precision == WeightPrecision::fp16, "serving.weight_precision",
                 fmt::format("= {} does not exist on {}; use fp16", name_of(precision), gpu.name));
}

void complete_cache_precision(Serving& serving, const Model& model, const Device& gpu) {
  const bool old = lacks_bf16(gpu.architecture);
  KvPrecision& precision = serving.kv_precision;
  if (precision == KvPrecision::automatic && serves_checkpoint(model, serving))
    precision = model.quantization.cache;
  // vLLM and SGLang keep compressed attention's cache in fp8, unless told otherwise.
  if (precision == KvPrecision::automatic && model.output_lora_rank > 0 &&
      serving.engine != Engine::trtllm && gpu.architecture >= Architecture::hopper)
    precision = KvPrecision::fp8;
  if (precision == KvPrecision::automatic) {
    precision = old || serving.weight_precision == WeightPrecision::fp16 ? KvPrecision::fp16
                                                                         : KvPrecision::bf16;
  }
  require_of_key(!old || precision != KvPrecision::bf16, "serving.kv_precision",
                 fmt::format("= bf16 does not exist on {}; use fp16", gpu.name));
  require_of_key(serving.engine != Engine::sglang || precision < KvPrecision::int8,
                 "serving.kv_precision",
                 fmt::format("= {} does not exist in SGLang on GPUs; use fp8", name_of(precision)));
  require_of_key(
      serving.engine != Engine::vllm || model.kv_lora_rank == 0 || precision < KvPrecision::int8,
      "serving.kv_precision",
      fmt::format("= {} does not exist in vLLM for latent attention; use fp8", name_of(precision)));
}

void complete_memory(Serving& serving, const Serving& usual, const Device& gpu) {
  const auto gib = [](Bytes bytes) { return static_cast<double>(bytes) / kGiB; };
  require_of_key(serving.memory_fraction == 0 || serving.max_memory == 0, "serving.max_memory",
                 "and serving.memory_fraction both set the limit; leave one of them out");
  require_of_key(serving.max_memory <= gpu.memory, "serving.max_memory",
                 fmt::format("= {:.2f} GiB is more than the device's {:.2f} GiB; lower it",
                             gib(serving.max_memory), gib(gpu.memory)));
  if (serving.max_memory == 0 && serving.memory_fraction == 0)
    serving.memory_fraction = usual.memory_fraction;
  const double share = serving.memory_fraction > 0 ? serving.memory_fraction : 1;
  const double limit = serving.max_memory > 0 ? gib(serving.max_memory) : share * gib(gpu.memory);
  require_of_key(gib(serving.reserved_memory) < limit, "serving.reserved_memory",
                 fmt::format("= {:.2f} GiB leaves nothing of the limit of {:.2f} GiB; lower it",
                             gib(serving.reserved_memory), limit));
}

// 0 if it is not known.
int context_of(const Model& model) {
  return model.positions == Positions::learned && model.max_positions > 0 ? model.max_positions
                                                                          : model.context_length;
}

void complete_lengths(Serving& serving, const Model& model) {
  const int context = context_of(model);
  const int most = serving.max_model_len > 0 ? serving.max_model_len : context;
  const auto usual = [most](int other) {
    return most == 0 ? kUsualTokens
                     : std::clamp(other == 0 ? most / 2 : most - other, 1, kUsualTokens);
  };
  const bool given_input = serving.input_tokens > 0;
  if (!given_input) serving.input_tokens = usual(serving.output_tokens);
  if (serving.output_tokens == 0) serving.output_tokens = usual(serving.input_tokens);
  const int request = serving.input_tokens + serving.output_tokens;
  require_of_key(serving.max_model_len == 0 || request <= most, "serving.max_model_len",
                 fmt::format("= {} is less than input_tokens + output_tokens = {} + {}; raise it",
                             most, serving.input_tokens, serving.output_tokens));
  if (context == 0) return;
  const std::string beyond = fmt::format(
      "is more than the model's context of {} tokens; shorten it, or raise model.{} if the "
      "checkpoint was extended",
      context, model.positions == Positions::learned ? "max_positions" : "context_length");
  require_of_key(serving.max_model_len <= context, "serving.max_model_len",
                 fmt::format("= {} {}", serving.max_model_len, beyond));
  require_of_key(request <= context, given_input ? "serving.input_tokens" : "serving.output_tokens",
                 fmt::format("makes a request of {} + {} tokens, which {}", serving.input_tokens,
                             serving.output_tokens, beyond));
}

void complete_batches(Serving& serving, const Serving& usual, const Model& model) {
  // Replicas that share experts divide the default prefill, so it stays open for the layout.
  if (serving.max_prefill_tokens == 0 && serving.chunked_prefill && model.experts > 0 &&
      serving.engine != Engine::trtllm) {
    if (serving.max_batch == 0) serving.max_batch = usual.max_batch;
    return;
  }
  const int longest = std::max(serving.max_model_len, serving.input_tokens + serving.output_tokens);
  const int whole = serving.chunked_prefill ? 0 : longest;
  if (serving.max_prefill_tokens == 0)
    serving.max_prefill_tokens = std::max({usual.max_prefill_tokens, whole, serving.max_batch});
  if (serving.max_batch == 0)
    serving.max_batch = std::min(usual.max_batch, serving.max_prefill_tokens);
  require_of_key(
      serving.max_prefill_tokens >= whole, "serving.max_prefill_tokens",
      fmt::format("= {} is less than max_model_len = {}; raise it, or turn chunked_prefill on",
                  serving.max_prefill_tokens, whole));
  require_of_key(
      serving.max_prefill_tokens >= serving.max_batch, "serving.max_prefill_tokens",
      fmt::format(
          "= {} is less than max_batch = {}, and each request needs a token of a step; raise it",
          serving.max_prefill_tokens, serving.max_batch));
}

}  // namespace

void complete_serving(Serving& serving, const Model& model, const Device& gpu) {
  check_fields(fields_of(serving), "serving");
  if (model.head > 0)
    throw Error("model.head",
                "model.head is a critic's or a classifier's, which generates no tokens; use lm");
  const Serving usual = engine_defaults(serving.engine, model, gpu);
  if (serving.block_size == 0) serving.block_size = usual.block_size;
  complete_weight_precision(serving, model, gpu);
  complete_cache_precision(serving, model, gpu);
  complete_memory(serving, usual, gpu);
  complete_lengths(serving, model);
  complete_batches(serving, usual, model);
}

int most_request_tokens(const Serving& serving, const Model& model) {
  if (serving.max_model_len > 0) return serving.max_model_len;
  const int context = context_of(model) > 0 ? context_of(model) : kMaxRequestTokens;
  return serving.chunked_prefill ? context : std::min(context, serving.max_prefill_tokens);
}

}  // namespace autotune
