#include "serving/pools.h"

#include <cmath>
#include <limits>

#include "serving/cache.h"
#include "serving/engine.h"

namespace autotune {
namespace {

constexpr double kEndless = std::numeric_limits<double>::infinity();
constexpr double kWindowShareDigits = 1e4;

// SGLang keeps a state for each request of the batch and one for padding, and charges every stage
// as much as the one with the most such layers.
double state_pool_bytes(const Replica& replica) {
  const Serving& serving = replica.problem.serving;
  if (!traits_of(serving.engine).splits_pools) return 0;
  int layers = 0;
  for (const ServedStage& stage : replica.stages())
    layers = std::max(layers, stage.count(Cache::state));
  return (serving.max_batch + 1.0) * layers * layer_cache(replica).state;
}

// The split that holds the most usual requests, and one of max_model_len.
double best_window_share(const Replica& replica, const std::vector<double>& free) {
  const ServingProblem& problem = replica.problem;
  const double length = whole_pages(replica, problem.request_tokens());
  const double window = window_tokens(replica, length, 1);
  const double longest = whole_pages(replica, problem.serving.max_model_len);
  const double prefills = tokens_in_flight(replica);
  double requests = problem.serving.max_batch;
  double room = kEndless;  // for windows, beside the longest request
  for (std::size_t i = 0; i < free.size(); ++i) {
    const double full = token_bytes(replica, replica.stages()[i], Cache::tokens);
    const double near = token_bytes(replica, replica.stages()[i], Cache::window);
    requests = std::fmin(requests, (free[i] - prefills * near) / (length * full + window * near));
    if (near > 0) room = std::min(room, (free[i] - longest * full) / near);
  }
  requests = std::fmax(1, requests);
  const double windows = std::max(std::min(room, requests * window + prefills),
                                  window_tokens(replica, longest, prefills) +
                                      2 * problem.serving.block_size);  // which rounding may take
  const double share = windows / std::max(requests * length, longest);
  return std::clamp(std::floor(kWindowShareDigits * share) / kWindowShareDigits,
                    1 / kWindowShareDigits, 1.0);
}

double fit_in_split_pools(const Replica& replica, const Pools& pools, double tokens,
                          double step_tokens) {
  const double page = replica.problem.serving.block_size;
  const double by_length = std::floor(pools.pages / std::ceil(tokens / page));
  if (pools.window_share == 0 || pools.window_share == 1) return by_length;
  // One request may have any chunks under way. Several leave room for those of the next.
  const double windows = std::floor(pools.pages * pools.window_share) * page;
  const double each = window_tokens(replica, tokens, step_tokens);
  const double several = std::floor((windows - tokens_in_flight(replica)) / each);
  return std::min(by_length, std::max(several, windows >= each ? 1.0 : 0.0));
}

}  // namespace

// Every stage gets the same pages.
Pools pools_of(const Replica& replica, const std::vector<double>& free) {
  const ServingProblem& problem = replica.problem;
  const double states = state_pool_bytes(replica);
  std::vector<double> rest = free;
  for (double& bytes : rest) bytes -= states;
  Pools pools;
  if (has_window_pool(problem)) pools.window_share = best_window_share(replica, rest);
  const auto page_bytes = [&](std::size_t i) {
    const ServedStage& stage = replica.stages()[i];
    const double share = pools.window_share > 0 ? pools.window_share : 1;
    return problem.serving.block_size * (token_bytes(replica, stage, Cache::tokens) +
                                         share * token_bytes(replica, stage, Cache::window));
  };
  double fewest = kEndless;
  for (std::size_t i = 0; i < rest.size(); ++i) {
    const double page = page_bytes(i);
    if ((page == 0 && rest[i] >= 0) || rest[i] / page >= fewest) continue;
    fewest = rest[i] / page;
    pools.fullest = i;
    pools.pages = std::fmax(0, std::floor(fewest));
  }
  for (std::size_t i = 0; i < rest.size(); ++i) {
    const bool shared = states == 0 && replica.stages()[i].count(Cache::state) > 0;
    const double taken = shared ? free[i] : pools.pages * page_bytes(i) + states;
    pools.bytes.push_back(fewest < 0 ? 0 : taken);
  }
  return pools;
}

double requests_that_fit(const Replica& replica, const Pools& pools, double tokens,
                         double step_tokens) {
  if (traits_of(replica.problem.serving.engine).splits_pools) {
    if (replica.problem.towers.has(Cache::tokens) || replica.problem.towers.has(Cache::window))
      return fit_in_split_pools(replica, pools, tokens, step_tokens);
    return pools.bytes.front() > 0 ? replica.problem.serving.max_batch : 0;
  }
  double fewest = kEndless;
  for (std::size_t i = 0; i < pools.bytes.size(); ++i) {
    const double each = request_bytes(replica, replica.stages()[i], tokens, step_tokens);
    if (each > 0) fewest = std::min(fewest, std::floor(pools.bytes[i] / each));
  }
  return fewest;
}

}  // namespace autotune
