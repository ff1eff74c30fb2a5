#include <fmt/format.h>

#include "dice.h"
#include "rl_jobs.h"

namespace autotune {
namespace {

Job random_rl_job(Dice& dice) {
  const int seq_len = dice.pick({1000, 4096, 16384});
  const int batch = dice.pick({96, 192});
  const bool dpo = dice.chance(0.15);
  const char* framework = dice.pick({"megatron", "megatron", "fsdp", "transformers"});
  std::vector<std::string> keys{
      fmt::format("model={}", dice.pick({"qwen3-8b", "qwen3-32b", "qwen3-30b-a3b", "gpt-oss-20b"})),
      fmt::format("gpu={}", dice.pick({"h100", "a100", "b200"})),
      fmt::format("gpus={}", dice.pick({1, 4, 8, 24, 32})),
      fmt::format("framework={}", framework),
      fmt::format("seq_len={}", seq_len),
      fmt::format("global_batch={}", batch),
      dpo ? "rl={algorithm: dpo}" : fmt::format("rollouts={}", batch * dice.pick({1, 4})),
      fmt::format("response_tokens={}", seq_len / dice.pick({2, 8}))};
  if (!dpo && framework[0] != 't') {
    keys.emplace_back(dice.pick({"algorithm=ppo", "library=nemo-rl", "trainer_offload=none",
                                 "rl.rollout.engine=sglang", "packing=false", "epochs=2"}));
  }
  return grpo(keys);
}

TEST_CASE("a plan that is pinned has the figures that the search gave it") {
  Dice dice(5);
  int plans = 0;
  for (int trial = 0; trial < 30; ++trial) {
    Job job = random_rl_job(dice);
    CAPTURE(trial);
    const SearchResult result = search(job, {.top = 2, .threads = 1, .advise = false});
    CHECK(result.plans.empty() == result.closest.has_value());
    for (const Estimate& plan : result.plans) {
      job.rl = plan.rl.value().settings;
      job.layout = pin(plan.layout);
      const Estimate again = estimate(parse_job(to_json(job)));
      CHECK(again.fits);
      CHECK(again.step_s == Approx(plan.step_s));
      CHECK(again.required_bytes == plan.required_bytes);
      ++plans;
    }
  }
  CHECK(plans > 20);
}

TEST_CASE("the search is within 2% of the best of every placement and size tried in turn") {
  for (const char* response : {"response_tokens=200", "response_tokens=3000"}) {
    double best_s = 1e9;
    for (int choice = 0; choice < 8 * 4 * 3 * 3 * 2 * 3; ++choice) {
      int rest = choice;
      const auto next = [&rest](int count) { return std::exchange(rest, rest / count) % count; };
      const int gpus = next(8);
      const std::vector<std::string> keys{
          response,
          gpus == 0 ? "placement=colocated" : fmt::format("rl.rollout.gpus={}", gpus),
          fmt::format("tp={}", 1 << next(4)),
          fmt::format("pp={}", 1 << next(3)),
          fmt::format("rl.rollout.tp={}", 1 << next(3)),
          next(2) == 0 ? "recompute=none" : "recompute=full",
          fmt::format("trainer_offload={}", std::array{"none", "optimizer", "all"}.at(next(3)))};
      error_of([&] {
        const Estimate plan = estimate(grpo(keys));
        if (plan.fits && !plan.tight) best_s = std::min(best_s, plan.step_s);
      });
    }
    const double found_s = search(grpo({response})).plans.at(0).step_s;
    CHECK(found_s < 1.02 * best_s);
    CHECK(found_s > 0.8 * best_s);
  }
}

TEST_CASE("a job that cannot fit names its phase, and each change that it offers fits") {
  const std::vector<std::tuple<std::vector<std::string>, std::string, std::string>> cases{
      {{"gpus=4", "trainer_offload=none", "offload=none", "placement=colocated",
        "rl.rollout.memory_fraction=0.8"},
       "generation",
       "rl.rollout.memory_fraction=auto"},
      {{"rl.rollout.tp=1", "rl.rollout.memory_fraction=0.15"},
       "generation",
       "rl.rollout.memory_fraction=auto"},
      {{"gpus=4", "layout={tp: 1, pp: 1, cp: 1, micro_batch: 8, recompute: full}"},
       "update",
       "layout.micro_batch=1"},
      {{"model=qwen3-32b", "gpus=2", "framework=transformers", "sync_each_batch=false"},
       "update",
       ""}};
  for (const auto& [keys, phase, mildest] : cases) {
    const SearchResult result = search(grpo(keys));
    CAPTURE(keys);
    REQUIRE(result.closest);
    CHECK(any_has(result.closest.value().notes, "The phase that overflows is " + phase));
    if (!mildest.empty()) CHECK(result.remedies.at(0).settings == std::vector{mildest});
    CHECK(!(result.remedies.empty() && result.suggestions.empty()));
    const auto fits_with = [&job = keys](std::vector<std::string> more) {
      more.insert(more.begin(), job.begin(), job.end());
      return !search(grpo(more), {.advise = false}).plans.empty();
    };
    for (const Remedy& remedy : result.remedies) CHECK(fits_with(remedy.settings));
    for (const auto& [key, value, best] : result.suggestions)
      CHECK(fits_with({fmt::format("{}={}", key, value)}));
  }
}

}  // namespace
}  // namespace autotune
