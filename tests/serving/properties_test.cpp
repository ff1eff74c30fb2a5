// What common sense asks of any serving plan, on seeded random jobs.

#include <fmt/format.h>

#include <cmath>
#include <optional>
#include <random>

#include "autotune/autotune.h"
#include "serving/estimate.h"
#include "serving/rules.h"
#include "src/store/problem.h"
#include "testing.h"

namespace autotune {
namespace {

class RandomServing {
 public:
  explicit RandomServing(unsigned seed) : dice_(seed) {}

  template <class Item>
  Item pick(std::initializer_list<Item> items) {
    return items.begin()[dice_() % items.size()];
  }

  // Often on or beside a power of two, where kernels change.
  int size(int least_log2, int most_log2) {
    const int power = 1 << (least_log2 + dice_() % (most_log2 - least_log2 + 1));
    return std::max(1, pick({power, power - 1, power + static_cast<int>(dice_() % power)}));
  }

  Job job() {
    Job job;
    job.model = find_model(pick({"llama3.2-1b", "llama3-8b", "llama3-70b", "gemma3-27b",
                                 "mixtral-8x7b", "qwen3-30b-a3b", "gpt-oss-120b",
                                 "deepseek-v2-lite", "qwen3-next-80b-a3b", "nemotron-3-nano"}));
    job.cluster = {.gpu = find_device(pick({"a100", "l40s", "h100", "h20", "b200", "mi300x"})),
                   .gpus = pick({1, 2, 4, 6, 8, 16, 20})};
    job.serving =
        Serving{.engine = pick({Engine::vllm, Engine::sglang}),
                .weight_precision =
                    pick({WeightPrecision::automatic, WeightPrecision::automatic,
                          WeightPrecision::fp8, WeightPrecision::int4, WeightPrecision::nvfp4}),
                .max_batch = pick({32, 256}),
                .input_tokens = size(7, 13),
                .output_tokens = size(0, 11),
                .static_batch = pick({false, false, false, true})};
    return job;
  }

  // With a legal layout that fits, or nothing.
  std::optional<Job> pinned_job() {
    Job pinned = job();
    pinned.layout = {
        .tp = {pick({1, 1, 2, 4, 8})}, .pp = {pick({1, 1, 2})}, .ep = {pick({1, 1, 2, 4, 8})}};
    if (pinned.model.experts == 0) pinned.layout.ep = {1};
    pinned.serving.value().concurrency = size(0, 9);
    bool fits = false;
    error_of([&] { fits = estimate(pinned).fits; });
    return fits ? std::optional(pinned) : std::nullopt;
  }

 private:
  std::mt19937 dice_;
};

std::string summary(const Job& job) {
  const Serving& serving = job.serving.value();
  const auto first = [](const std::vector<int>& sizes) { return sizes.empty() ? 0 : sizes[0]; };
  return fmt::format(
      "{} on {} {}, engine {}, precision {}, batch {}, {} in, {} out, {} requests, static {}, tp "
      "{} pp {} ep {}",
      job.model.name, job.cluster.gpus, job.cluster.gpu.name, static_cast<int>(serving.engine),
      static_cast<int>(serving.weight_precision), serving.max_batch, serving.input_tokens,
      serving.output_tokens, serving.concurrency, serving.static_batch, first(job.layout.tp),
      first(job.layout.pp), first(job.layout.ep));
}

template <class Check>
void for_pinned_jobs(unsigned seeds, Check check) {
  unsigned checked = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const std::optional<Job> job = RandomServing(seed).pinned_job();
    if (!job) continue;
    INFO("seed " << seed << ": " << summary(*job));
    check(*job);
    ++checked;
  }
  CHECK(checked > seeds / 5);
}

template <class Check>
void for_searches(unsigned seeds, Check check) {
  unsigned checked = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    RandomServing dice(seed);
    Job job = dice.job();
    job.serving.value().max_tpot_ms = dice.pick({0, 0, 50});
    const SearchResult found = search(job, {.top = 1, .advise = false});
    if (found.plans.empty()) continue;
    INFO("seed " << seed << ": " << summary(job));
    check(job, found.plans.front());
    ++checked;
  }
  CHECK(checked > seeds / 2);
}

double best_throughput(const Job& job) {
  const SearchResult found = search(job, {.top = 1, .advise = false});
  return found.plans.empty() ? 0 : found.plans.front().tokens_per_s;
}

}  // namespace

// A GEMM's rows come in tiles of 64, and a prompt in steps. The host's time is left out: engines
// really launch kernel by kernel from the first token that their largest CUDA graph does not hold.
TEST_CASE("1% more tokens or requests move the throughput by no more than a tile explains") {
  for_pinned_jobs(1000, [](const Job& job) {
    ServingProblem problem = serving_problem_of(job);
    problem.constants.layer_host_s = 0;
    const Layout layout = served_layout(problem, job.layout);
    const Estimate before = estimate_serving(problem, layout);
    for (int Serving::*key :
         {&Serving::input_tokens, &Serving::output_tokens, &Serving::concurrency}) {
      const int size = problem.serving.*key;
      const int larger = size + size / 100;
      if (larger == size) continue;
      ServingProblem changed = problem;
      changed.serving.*key = larger;
      changed.serving.max_model_len = changed.request_tokens();
      const Estimate after = estimate_serving(changed, layout);
      if (!after.fits) continue;
      const auto added = [&](int tile) {
        return std::log(1.0 * ceil_div(larger, tile) / ceil_div(size, tile));
      };
      double tiles = 0;
      if (key == &Serving::input_tokens)
        tiles = std::max(added(64), added(before.serving.value().settings.max_prefill_tokens));
      if (key == &Serving::concurrency) tiles = added(64 * layout.dp * layout.pp);
      CAPTURE(size, larger);
      CHECK(std::abs(std::log(after.tokens_per_s / before.tokens_per_s)) < 0.06 + tiles);
    }
  });
}

TEST_CASE("no serving plan beats the GPU's peak rate") {
  for_pinned_jobs(1000, [](const Job& job) {
    const double mfu = estimate(job).mfu;
    CHECK(mfu > 0);
    CHECK(mfu < 1);
  });
}

// The chosen load may be 1% below the best one.
TEST_CASE("a faster link or more memory never slows the best serving plan") {
  for_searches(40, [](const Job& job, const Estimate& best) {
    Job linked = job;
    linked.cluster.gpu.scale_up_gb_s *= 2;
    linked.cluster.gpu.nic_gbit *= 2;
    CHECK(best_throughput(linked) >= 0.99 * best.tokens_per_s);
    Job larger = complete(job);  // keeps the limits that an engine derives from the memory
    larger.cluster.gpu.memory += larger.cluster.gpu.memory / 4;
    CHECK(best_throughput(larger) >= 0.99 * best.tokens_per_s);
  });
}

TEST_CASE("a pinned serving search never beats the open one, whose first plan can be launched") {
  for_searches(40, [](const Job& job, const Estimate& best) {
    const bool vllm = job.serving.value().engine == Engine::vllm;
    const Launch launch =
        export_plan(job, best.layout, {.to = vllm ? ExportTarget::vllm : ExportTarget::sglang});
    CHECK(contains(launch.text, vllm ? "vllm serve" : "sglang.launch_server"));
    for (const int tp : {1, 2}) {
      Job pinned = job;
      pinned.layout.tp = {tp};
      double throughput = 0;
      error_of([&] { throughput = best_throughput(pinned); });  // this tp may be refused
      CHECK(throughput <= best.tokens_per_s);
    }
  });
}

}  // namespace autotune
