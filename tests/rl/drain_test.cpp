#include "rl/drain.h"

#include <cmath>
#include <deque>
#include <numbers>
#include <numeric>

#include "autotune/autotune.h"
#include "dice.h"
#include "rl/estimate.h"
#include "serving/step_time.h"
#include "src/store/problem.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr int kPage = 16;

// Log-normal lengths by Box and Muller, whose median is moved until the cut ones have the mean.
std::vector<int> random_lengths(const Rl& rl, int count, Dice& dice) {
  std::vector<double> factors(count);
  for (double& factor : factors) {
    const double radius = std::sqrt(-2 * std::log(1 - dice.real(0, 1)));
    factor = std::exp(rl.response_spread * radius * std::cos(dice.real(0, 2 * std::numbers::pi)));
  }
  std::vector<int> lengths(count);
  double median = rl.response_tokens;
  for (int round = 0; round < 60; ++round) {
    double sum = 0;
    for (int i = 0; i < count; ++i) {
      lengths[i] =
          static_cast<int>(std::clamp(median * factors[i], 1.0, 1.0 * rl.max_response_tokens));
      sum += lengths[i];
    }
    median *= rl.response_tokens / (sum / count);
  }
  return lengths;
}

struct PlainRequest {
  int tokens = 0;
  int until = 0;

  [[nodiscard]] int pages() const { return (tokens + kPage) / kPage; }  // with its next token
};

// One token of every running request at a time, in a cache of pages.
Seconds simulate_replica(const DrainEngine& engine, std::deque<PlainRequest> waiting) {
  const int pages = static_cast<int>(engine.cache_tokens) / kPage;
  std::vector<PlainRequest> running;
  Seconds now_s = 0;
  while (!waiting.empty() || !running.empty()) {
    int used = 0;
    for (const PlainRequest& request : running) used += request.pages();
    for (; used > pages; running.pop_back()) {
      used -= running.back().pages();
      waiting.push_front(running.back());
    }
    for (; !waiting.empty() && std::ssize(running) < engine.max_batch &&
           used + waiting.front().pages() <= pages;
         waiting.pop_front()) {
      used += running.emplace_back(waiting.front()).pages();
      now_s += running.back().tokens * engine.prefill_token_s;
    }
    double tokens = 0;
    for (PlainRequest& request : running) tokens += request.tokens++;
    const auto requests = static_cast<double>(running.size());
    now_s += engine.step_s(requests, tokens / requests);
    std::erase_if(running, [](const PlainRequest& each) { return each.tokens == each.until; });
  }
  return now_s;
}

// The slowest replica, on average over several steps.
Seconds simulate(const DrainEngine& engine, const Rl& rl, int replicas, int steps) {
  Dice dice(7);
  const std::vector<int> lengths = random_lengths(rl, steps * rl.rollouts, dice);
  Seconds sum_s = 0;
  for (auto length = lengths.begin(); length != lengths.end();) {
    std::vector<std::deque<PlainRequest>> queues(replicas);
    for (int i = 0; i < rl.rollouts; ++i)
      queues[i % replicas].push_back({rl.prompt_tokens, rl.prompt_tokens + *length++});
    Seconds slowest_s = 0;
    for (const auto& queue : queues)
      slowest_s = std::max(slowest_s, simulate_replica(engine, queue));
    sum_s += slowest_s;
  }
  return sum_s / steps;
}

DrainEngine toy_engine(int max_batch, double cache_tokens, int prompt_tokens) {
  return {.max_batch = max_batch,
          .cache_tokens = cache_tokens,
          .request_tokens = kPage / 2.0,
          .prompt_tokens = prompt_tokens,
          .prefill_token_s = 3e-5,
          .step_s = [](double requests, double context) {
            return 6e-3 + requests * (3e-5 + 5e-8 * context);
          }};
}

TEST_CASE("equal responses that fit take a step for each token") {
  const Rl rl{.prompt_tokens = 100, .response_tokens = 500, .max_response_tokens = 500};
  DrainEngine engine = toy_engine(64, 1e6, 100);
  engine.step_s = [](double /*requests*/, double /*context*/) { return 0.01; };
  CHECK(drain(engine, {Lengths(rl), 64}, 2).seconds == Approx(32 * 100 * 3e-5 + 5));
  engine.max_batch = 16;  // two waves
  CHECK(drain(engine, {Lengths(rl), 64}, 2).seconds == Approx(32 * 100 * 3e-5 + 10));
}

TEST_CASE("lengths have the job's mean, whatever share of them the limit cuts") {
  for (const int mean : {50, 1000, 3100, 3990}) {
    const Lengths lengths({.response_tokens = mean, .max_response_tokens = 4000});
    const std::vector<int> batch = lengths.batches(1, 20000).front();
    CHECK(std::accumulate(batch.begin(), batch.end(), 0.0) / 20000 == Approx(mean).epsilon(0.005));
    CHECK(std::ranges::max(batch) <= 4000);
  }
}

TEST_CASE("a draining batch is within 5% of a simulation of every request and token") {
  Dice dice(11);
  int overflowed = 0;
  for (int trial = 0; trial < 24; ++trial) {
    const int mean = dice.pick({100, 300, 600});
    const Rl rl{.rollouts = dice.pick({64, 256, 512}),
                .prompt_tokens = dice.pick({30, 400}),
                .response_tokens = mean,
                .max_response_tokens = static_cast<int>(mean * dice.pick({1.3, 4.0, 12.0})),
                .response_spread = dice.pick({0.3, 0.7, 1.0})};
    const int replicas = dice.pick({1, 2, 8});
    const double cache =
        (rl.prompt_tokens + rl.max_response_tokens + kPage) * dice.pick({2.0, 8.0, 500.0});
    const DrainEngine engine = toy_engine(dice.pick({32, 256}), cache, rl.prompt_tokens);
    const Drained drained = drain(engine, {Lengths(rl), rl.rollouts}, replicas);
    CAPTURE(trial, drained.cache_use);
    CHECK(drained.seconds ==
          Approx(simulate(engine, rl, replicas, 16384 / rl.rollouts)).epsilon(0.05));
    overflowed += drained.cache_use > 1 ? 1 : 0;
  }
  CHECK(overflowed >= 6);
}

TEST_CASE("so is one with more requests than are sampled") {
  const Rl rl{
      .rollouts = 40000, .prompt_tokens = 30, .response_tokens = 60, .max_response_tokens = 400};
  const DrainEngine engine = toy_engine(128, 8000, 30);
  for (const int replicas : {1, 16}) {
    CHECK(drain(engine, {Lengths(rl), rl.rollouts}, replicas).seconds ==
          Approx(simulate(engine, rl, replicas, 1)).epsilon(0.05));
  }
}

TEST_CASE("generation is within 5% of serving's own price for every step") {
  for (const char* fraction : {"0.8", "0.24"}) {
    RlProblem problem = rl_problem_of(parse_job(
        "{model: qwen3-8b, cluster: {gpu: h100, gpus: 2}, training: {seq_len: 1024, global_batch: "
        "128}, rl: {prompt_tokens: 200, response_tokens: 400, rollout: {tp: 1}}}",
        {std::string("rl.rollout.memory_fraction=") + fraction, "rl.rollout.max_batch=256"}));
    RlConstants& host = problem.constants;
    host.layer_host_s = host.step_host_s = host.rank_host_s = host.token_host_s = 0;
    const RlFigures figures = estimate_choices(problem, {}).rl.value();
    Replica replica(problem.engine.value(), {.dp = 2});
    const DrainEngine engine{
        .max_batch = 256,
        .cache_tokens = static_cast<double>(figures.kv_tokens) / 2,
        .prefill_token_s = total_time(step_time(replica, {.prefill = 4096}, 1)) / 4096,
        .step_s = [&replica](double requests, double context) {
          return total_time(step_time(replica, {.decoding = requests, .context = context}, 1));
        }};
    CAPTURE(fraction, figures.cache_use);
    CHECK((figures.cache_use > 1) == (fraction[2] == '2'));
    CHECK(figures.phases.front().seconds ==
          Approx(simulate(engine, problem.rl, 2, 4)).epsilon(0.05));
  }
}

}  // namespace
}  // namespace autotune
