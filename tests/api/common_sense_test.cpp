// What must hold for any training job, under the fitted constants and the default settings.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "autotune/autotune.h"
#include "dice.h"
#include "testing.h"

namespace autotune {
namespace {

using Overrides = std::vector<std::string>;

Overrides with(Overrides keys, const Overrides& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

Job job_of(const Overrides& keys) { return parse_job("", keys); }

// A few layers of a preset, on GPUs whose memory makes no allocator stall.
Overrides roomy_job(Dice& dice) {
  return {fmt::format("model={}", dice.pick({"llama3-8b", "qwen3-8b", "gemma2-9b", "mixtral-8x7b",
                                             "qwen3-30b-a3b", "kimi-k2", "gpt-oss-20b",
                                             "qwen3-next-80b-a3b", "glm-5"})),
          "model.layers=4",
          fmt::format("gpu={}", dice.pick({"a100", "h100", "h20", "b200", "l40s", "mi300x"})),
          "cluster.gpu.memory=8TiB",
          "gpus=8",
          "global_batch=16",
          fmt::format("framework={}",
                      dice.pick({"megatron", "deepspeed", "transformers", "torchtitan", "other"})),
          dice.pick({"attention=auto", "attention=auto", "attention=unfused"}),
          dice.pick({"recompute=none", "recompute=full"})};
}

// Jobs that people bring, cut to a size at which some are short of memory.
Overrides ordinary_job(Dice& dice) {
  const int gpus = dice.pick({1, 2, 4, 8, 16});
  return {fmt::format("model={}", dice.pick({"llama3-8b", "qwen3-32b", "mistral-7b", "mixtral-8x7b",
                                             "qwen3-30b-a3b", "deepseek-v2-lite"})),
          fmt::format("model.layers={}", dice.pick({4, 6})),
          fmt::format("gpu={}", dice.pick({"a100-40gb", "h100", "h20", "l40s", "gb200"})),
          fmt::format("gpus={}", gpus),
          fmt::format("gpus_per_node={}", dice.pick({2, 4})),
          fmt::format("global_batch={}", gpus * dice.pick({1, 4})),
          fmt::format("seq_len={}", dice.pick({2048, 8192, 32768})),
          fmt::format("framework={}",
                      dice.pick({"megatron", "deepspeed", "transformers", "torchtitan"}))};
}

template <class Make, class Check>
void for_each_job(unsigned count, Make make, Check check) {
  for (unsigned seed = 0; seed < count; ++seed) {
    Dice dice(seed);
    const Overrides keys = make(dice);
    INFO(fmt::format("seed {}: {}", seed, fmt::join(keys, " ")));
    check(keys, dice);
  }
}

std::vector<Estimate> plans_of(const Overrides& keys, int top = 1) {
  return search(job_of(keys), {.top = top, .threads = 1, .advise = false}).plans;
}

// As the search ranks it, among plans of the same safety.
double expected_s(const Estimate& plan) { return plan.step_s / (1 - plan.oom_risk); }

}  // namespace

// Attention grows with the square, and works in tiles of 128 queries. A GEMM's have 64 rows.
TEST_CASE("a 1% change in the length moves the time by no more than its tiles explain") {
  for_each_job(150, roomy_job, [](const Overrides& keys, Dice& dice) {
    const int length = dice.between(2000, 20000);
    const int longer = length + dice.between(1, length / 100);
    const auto at = [&](int tokens) {
      return estimate(job_of(with(keys, {fmt::format("seq_len={}", tokens)})));
    };
    const Model model = complete(job_of(with(keys, {"seq_len=1"}))).model;
    const double rows = model.experts > 0 ? 1.0 * length * model.top_k / model.experts : length;
    const double ratio = at(longer).step_s / at(length).step_s;
    CAPTURE(length, longer);
    CHECK(ratio >= 1);
    CHECK(ratio < 1.025 + std::max(128.0 / length, 64 / rows));
  });
}

TEST_CASE("1% more sequences in a micro-batch, or 1% more imbalance, take about 1% longer") {
  for_each_job(100, roomy_job, [](const Overrides& keys, Dice& dice) {
    const bool moe = complete(job_of(with(keys, {"seq_len=1"}))).model.experts > 0;
    const auto at = [&](int sequences, double imbalance) {
      return estimate(job_of(with(keys, {"seq_len=501", moe ? "ep=4" : "ep=1",
                                         fmt::format("micro_batch={}", sequences),
                                         fmt::format("global_batch={}", 8 * sequences),
                                         fmt::format("expert_imbalance={}", imbalance)})))
          .step_s;
    };
    const int sequences = dice.between(100, 120);
    const double imbalance = dice.pick({1.0, 1.25, 1.5});
    const double base = at(sequences, imbalance);
    for (const double more : {at(sequences + 1, imbalance), at(sequences, 1.01 * imbalance)}) {
      CHECK(more >= base);
      CHECK(more < 1.025 * base);
    }
  });
}

TEST_CASE("no layout passes the GPU's peak rate") {
  for_each_job(150, roomy_job, [](const Overrides& keys, Dice& dice) {
    const Overrides size{"gpus=1", fmt::format("seq_len={}", dice.pick({4096, 65536})),
                         "micro_batch=8", "global_batch=512", "model.layers=32"};
    CHECK(estimate(job_of(with(keys, size))).mfu < 1);
  });
  for (const char* gpu : {"h20", "h100", "gb300"}) {
    const Estimate plan = estimate(
        job_of({"model=llama3-405b", std::string("gpu=") + gpu, "gpus=1", "cluster.gpu.memory=8TiB",
                "precision=fp8", "seq_len=2048", "micro_batch=8", "global_batch=4096"}));
    CHECK(plan.mfu * plan.step_s / plan.time.gemm < 1.03);  // attention's FLOPs are the 3%
  }
}

TEST_CASE("a faster link or more memory never slows the best plan", "[exhaustive]") {
  int compared = 0;
  for_each_job(40, ordinary_job, [&](Overrides keys, Dice& /*dice*/) {
    keys.emplace_back("offload=none");
    const std::vector<Estimate> plans = plans_of(keys);
    if (plans.empty() || plans[0].tight) return;
    const Cluster cluster = complete(job_of(keys)).cluster;
    for (const std::string& better :
         {fmt::format("cluster.gpu.memory={}", cluster.gpu.memory / 10 * 11),
          fmt::format("cluster.gpu.scale_up_gb_s={}", 1.5 * cluster.gpu.scale_up_gb_s),
          fmt::format("node_network_gbit={}", 2 * cluster.node_network_gbit)}) {
      CAPTURE(better);
      // The balancer may split the layers otherwise.
      CHECK(expected_s(plans_of(with(keys, {better})).at(0)) < 1.02 * expected_s(plans[0]));
    }
    ++compared;
  });
  CHECK(compared >= 20);
}

TEST_CASE("a pinned search never beats the open one, or is safe where that is not",
          "[exhaustive]") {
  int compared = 0;
  for_each_job(40, ordinary_job, [&](Overrides keys, Dice& /*dice*/) {
    keys.emplace_back("offload=none");
    const std::vector<Estimate> open = plans_of(keys);
    for (const char* pin : {"tp=1", "pp=1", "micro_batch=1", "recompute=full", "recompute=none"}) {
      CAPTURE(pin);
      const std::vector<Estimate> pinned = plans_of(with(keys, {pin}));
      if (pinned.empty()) continue;
      REQUIRE_FALSE(open.empty());
      CHECK((pinned[0].tight || !open[0].tight));
      if (pinned[0].tight == open[0].tight)
        CHECK(expected_s(open[0]) < 1.02 * expected_s(pinned[0]));
      ++compared;
    }
  });
  CHECK(compared >= 100);
}

TEST_CASE("safe plans come first, and every plan exports", "[exhaustive]") {
  int exported = 0;
  for_each_job(60, ordinary_job, [&](Overrides keys, Dice& dice) {
    if (complete(job_of(keys)).training.framework == Framework::torchtitan) {
      // It builds models by name, and so only whole ones.
      keys = with(keys, {dice.pick({"model=llama3.2-1b", "model=deepseek-v2-lite"}),
                         "model.layers=", "seq_len=4096"});
    }
    const Job job = job_of(keys);
    const std::vector<Estimate> plans = plans_of(keys, 10);
    CHECK(std::ranges::is_sorted(plans, {}, &Estimate::tight));
    for (const Estimate& plan : plans) {
      CHECK(plan.tight == (plan.oom_risk > 0.02));
      const Framework framework = job.training.framework;
      const ExportTarget to = framework == Framework::megatron     ? ExportTarget::megatron
                              : framework == Framework::deepspeed  ? ExportTarget::deepspeed
                              : framework == Framework::torchtitan ? ExportTarget::torchtitan
                                                                   : ExportTarget::trainer;
      CHECK(error_of([&] { export_plan(job, plan.layout, {.to = to}); }).empty());
      ++exported;
    }
  });
  CHECK(exported >= 200);
}

}  // namespace autotune
