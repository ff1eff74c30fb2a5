#include "serving/settings.h"

#include <cmath>

#include "serving/cache.h"
#include "serving/engine.h"
#include "serving/memory.h"

namespace autotune {
namespace {

constexpr double kFractionDigits = 1e3;

// vLLM keeps a recurrent state in one block, which it enlarges until the state fits.
int block_for_state(const Replica& replica) {
  const LayerCache layer = layer_cache(replica);
  const int block = replica.problem.serving.block_size;
  return block * static_cast<int>(std::ceil(layer.state / (block * layer.token)));
}

// SGLang's own, unless the warm-up needs more than that leaves.
double open_fraction(Replica& replica) {
  const ServingProblem& problem = replica.problem;
  double outside = 0;
  for (const ServedStage& stage : replica.stages()) {
    const ServedMemory memory = memory_of(replica, stage);
    outside = std::max(outside, memory.activations + memory.logits + kLeastHeadroom);
  }
  const double own = std::round(kFractionDigits * sglang_fraction(problem, replica.layout));
  const auto device = static_cast<double>(problem.cluster.gpu.memory);
  return std::clamp(std::floor(kFractionDigits * (1 - outside / device)), 1.0, std::fmax(1, own)) /
         kFractionDigits;
}

// SGLang sets memory aside for every request that it may run: a recurrent state, or graphs and
// buffers for the tokens of all replicas. So the batch is the largest that the rest can hold.
void settle_sglang(Serving& serving, Replica& replica) {
  const ServingProblem& problem = replica.problem;
  const bool open = serving.memory_fraction == 0 && serving.max_memory == 0;
  const auto take = [&](int batch) {
    serving.max_batch = batch;
    if (open) serving.memory_fraction = open_fraction(replica);
  };
  const TokenExchange exchange = token_exchange_of(problem, replica.layout);
  if (exchange == TokenExchange::none && !problem.towers.has(Cache::state))
    return take(serving.max_batch);
  int most = 1;
  int too_many =
      1 + (exchange == TokenExchange::deepep ? std::min(serving.max_batch, kMostDeepEpTokens)
                                             : serving.max_batch);
  while (too_many - most > 1) {
    take((most + too_many) / 2);
    const Capacity capacity = capacity_of(replica);
    const bool holds =
        capacity.requests == serving.max_batch && capacity.longest_request >= serving.max_model_len;
    (holds ? most : too_many) = serving.max_batch;
  }
  take(most);
}

}  // namespace

ServingProblem settled_for(ServingProblem problem, const Layout& layout) {
  Serving& serving = problem.serving;
  serving.max_prefill_tokens = prefill_limit(serving, problem.cluster.gpu, attention_ranks(layout));
  Replica replica(problem, layout);
  if (serving.engine == Engine::sglang) settle_sglang(serving, replica);
  if (keeps_states_in_pages(problem)) serving.block_size = block_for_state(replica);
  return problem;
}

}  // namespace autotune
