#pragma once

#include <cstdint>
#include <vector>

#include "autotune/cluster.h"
#include "autotune/quantization.h"

namespace autotune {

enum class Engine { vllm, sglang, trtllm };

// How tokens reach the experts of other replicas.
enum class TokenExchange { none, all_gather, all_to_all, deepep };

// A zero takes the engine's default, or follows from the other keys. Where that depends on the
// layout it stays zero, and ServingFigures::settings has a plan's value.
struct Serving {
  Engine engine = Engine::vllm;
  WeightPrecision weight_precision = WeightPrecision::automatic;
  KvPrecision kv_precision = KvPrecision::automatic;
  int block_size = 0;  // tokens

  double memory_fraction = 0;  // as the engine counts it
  Bytes max_memory = 0;        // in its place: for the warm-up peak and the cache
  Bytes reserved_memory = 0;

  int max_model_len = 0;  // tokens of the longest request; 0: all that the model and cache hold
  int max_prefill_tokens = 0;  // in one step
  int max_batch = 0;           // requests that one replica runs at once
  bool chunked_prefill = true;

  int input_tokens = 0;
  int output_tokens = 0;
  int concurrency = 0;  // of the whole deployment; 0: the best load that meets the targets
  bool static_batch = false;

  double max_ttft_ms = 0;  // 0: no target
  double max_tpot_ms = 0;

  bool operator==(const Serving&) const = default;
};

// Means, with so many requests always under way.
struct LoadPoint {
  int concurrency = 0;
  double ttft_ms = 0;
  double tpot_ms = 0;
  double output_tokens_per_s = 0;
};

// Tokens and requests are the whole deployment's. Times are 0 if not even one request fits.
struct ServingFigures : LoadPoint {
  Serving settings;  // the job's, as the engine runs them under this layout
  TokenExchange token_exchange = TokenExchange::none;
  Bytes kv_bytes_per_token = 0;    // on the rank that sets kv_blocks, with every layer in full
  Bytes kv_bytes_per_request = 0;  // there, in whole blocks, with windows and states
  Bytes warmup_peak_bytes = 0;     // there: all that is not cache
  std::int64_t kv_blocks = 0;      // of one replica
  std::int64_t kv_tokens = 0;
  double kv_window_share = 0;        // of kv_tokens, in the windows' own pool; 0: there is none
  std::int64_t longest_request = 0;  // tokens that fit, up to max_model_len or the context
  int max_concurrency = 0;           // requests of the load that can run at once
  bool meets_targets = false;
  double cost_per_million_tokens = 0;  // of output, at cluster.price_per_gpu_hour
  std::vector<LoadPoint> curve;        // from one request a replica to max_concurrency
};

}  // namespace autotune
