#include "rl_jobs.h"

namespace autotune {
namespace {

constexpr double kQwenBillions = 8.19;

Estimate on_tp4(std::vector<std::string> overrides) {
  overrides.insert(overrides.begin(), {"tp=4", "rl.rollout.tp=2"});
  return estimate(grpo(overrides));
}

std::string names_in(const Estimate& plan) {
  std::string names;
  for (const RlPhase& phase : plan.rl.value().phases) names += phase.name + ' ';
  return names;
}

TEST_CASE("each algorithm has its own phases") {
  CHECK(names_in(on_tp4({})) ==
        "generation reward old_logprobs reference_logprobs update weight_sync ");
  CHECK(names_in(on_tp4({"algorithm=ppo", "reference=false"})) ==
        "generation reward old_logprobs values critic_update update weight_sync ");
  CHECK(names_in(estimate(grpo({"rl={algorithm: dpo}", "tp=4"}))) == "reference_logprobs update ");
}

TEST_CASE("a colocated step is its phases in turn") {
  const Estimate plan = on_tp4({"reward_s=30"});
  double now_s = 0;
  for (const RlPhase& phase : plan.rl.value().phases) {
    CHECK(phase.start_s == Approx(now_s));
    CHECK(phase.required_bytes <= plan.required_bytes);
    now_s += phase.seconds;
  }
  CHECK(plan.step_s == Approx(now_s));
  CHECK(plan.step_s == Approx(on_tp4({}).step_s + 30));
}

TEST_CASE("a split step waits for its slower side, and then for the weights") {
  for (const char* reward : {"reward_s=0", "reward_s=500"}) {
    const Estimate plan = on_tp4({"rl.rollout.gpus=4", reward});
    const RlPhase generation = phase_of(plan, "generation");
    const RlPhase update = phase_of(plan, "update");
    CHECK((generation.gpus == 4 && update.gpus == 4 && update.layout.dp == 1));
    CHECK(phase_of(plan, "reward").start_s == 0);
    CHECK(plan.step_s == Approx(std::max(generation.seconds, update.start_s + update.seconds) +
                                phase_of(plan, "weight_sync").seconds));
    CHECK(plan.rl.value().bound == (reward[9] == '0' ? "generation" : "reward"));
  }
}

TEST_CASE("a reference that stays takes two bytes for each weight of a rank") {
  const auto update = [](std::vector<std::string> keys, const char* offload) {
    keys.push_back(std::string("reference_offload=") + offload);
    return in_gb(phase_of(estimate(grpo(keys)), "update").required_bytes);
  };
  const auto kept = [&](const std::vector<std::string>& keys) {
    return update(keys, "false") - update(keys, "true");
  };
  CHECK(kept({"tp=4"}) == Approx(2 * kQwenBillions / 4).epsilon(0.01));
  CHECK(kept({"framework=fsdp"}) == Approx(2 * kQwenBillions / 8).epsilon(0.01));
  CHECK(kept({"tp=4", "lora={rank: 16}"}) == 0);
}

TEST_CASE("the engine runs beside what the trainer does not offload") {
  const auto others = [](const char* offload) {
    const Estimate plan = on_tp4({std::string("trainer_offload=") + offload});
    return in_gb(phase_of(plan, "generation").others_bytes);
  };
  // Weights and fp32 gradients over tp 4, and 12 bytes of Adam over all 8 GPUs.
  CHECK(others("optimizer") - others("all") == Approx(6 * kQwenBillions / 4).epsilon(0.01));
  CHECK(others("none") - others("optimizer") == Approx(12 * kQwenBillions / 8).epsilon(0.01));
  CHECK(on_tp4({"trainer_offload=none"}).rl.value().kv_tokens < on_tp4({}).rl.value().kv_tokens);
}

TEST_CASE("an engine that never sleeps keeps its fraction through the update") {
  const Estimate awake = on_tp4({"rl.rollout.sleep=false", "rl.rollout.memory_fraction=0.4"});
  CHECK(phase_of(awake, "update").others_bytes > awake.capacity_bytes * 2 / 5);
  CHECK(phase_of(on_tp4({}), "update").others_bytes < awake.capacity_bytes / 16);
  CHECK(on_tp4({"rl.rollout.sleep=false"}).fits);
}

TEST_CASE("a critic that stays is nearly a second policy") {
  const Estimate plan = on_tp4({"algorithm=ppo", "trainer_offload=none"});
  const Bytes policy = phase_of(plan, "critic_update").others_bytes;
  const Bytes critic = phase_of(plan, "update").others_bytes;
  // It lacks the head: 151,936 x 4,096 weights, at 6 bytes over tp and 12 over all GPUs.
  CHECK(in_gb(policy - critic) == Approx(0.622 * 3).epsilon(0.02));
}

TEST_CASE("full-length sequences are updated as in plain training") {
  const Estimate plan =
      on_tp4({"response_tokens=3968", "rollouts=128", "trainer_offload=none", "packing=false"});
  Job plain = grpo({"tp=4"});
  plain.rl.reset();
  const double step_s = estimate(plain).step_s;
  CHECK(phase_of(plan, "update").seconds == Approx(step_s).epsilon(0.01));
  // A third of the FLOPs, and half of the traffic of tp.
  CHECK(phase_of(plan, "old_logprobs").seconds > step_s / 3);
  CHECK(phase_of(plan, "old_logprobs").seconds < step_s / 2);
  CHECK(phase_of(on_tp4({"epochs=3"}), "update").seconds - phase_of(on_tp4({}), "update").seconds ==
        Approx(2 * 4 * on_tp4({}).rl.value().update_s));
}

TEST_CASE("a budget of tokens sets the micro-batches and their memory") {
  const Estimate small = on_tp4({"micro_batch_tokens=4096"});
  const Estimate large = on_tp4({"micro_batch_tokens=16k"});
  // A rank has 64 sequences of 1,128 tokens.
  CHECK(small.micro_batches == 18);
  CHECK(large.micro_batches == 5);
  CHECK(large.stages[0].memory.activations ==
        Approx(4 * small.stages[0].memory.activations).epsilon(0.01));
  CHECK(large.required_bytes == on_tp4({"micro_batch=4"}).required_bytes);
}

TEST_CASE("DPO's micro-batch counts pairs") {
  const Estimate pairs = estimate(grpo({"rl={algorithm: dpo}", "tp=4", "micro_batch=1"}));
  Job plain = grpo({"tp=4", "micro_batch=2", "global_batch=256"});
  plain.rl.reset();
  CHECK(pairs.layout.micro_batch == 1);
  CHECK(pairs.stages[0].memory.activations == estimate(plain).stages[0].memory.activations);
  CHECK(pairs.micro_batches == 64);
}

TEST_CASE("a wider spread of lengths slows generation, at the same mean") {
  const Estimate even = on_tp4({"response_spread=0"});
  CHECK(even.rl.value().longest_response == 1000);
  CHECK(on_tp4({}).rl.value().longest_response == 3968);
  CHECK(phase_of(on_tp4({}), "generation").seconds > 2 * phase_of(even, "generation").seconds);
}

TEST_CASE("a bad RL job is refused by its key, with the way out") {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"rollouts=500"}, "rl.rollouts = 500 is no whole number of updates"},
      {{"response_tokens=4000"}, "raise seq_len to 4128"},
      {{"micro_batch_tokens=2048"}, "cannot hold the longest sequence"},
      {{"micro_batch_tokens=8192", "micro_batch=2"}, "both size a micro-batch"},
      {{"rl.rollout.gpus=8"}, "leaves the trainer none"},
      {{"rl.rollout.gpus=4", "placement=colocated"}, "is for a split placement"},
      {{"rl.rollout.tp=3"}, "rl.rollout.tp"},
      {{"rl.rollout.sleeps=true"}, "did you mean rl.rollout.sleep?"},
      {{"rl.rollout.max_batch=512", "rl.rollout.max_prefill_tokens=256"},
       "rl.rollout.max_prefill_tokens"},
      {{"algorithm=dpo"}, "rl.rollouts has no meaning in dpo"},
      {{"framework=torchtitan"}, "training.framework = torchtitan is not modelled"},
      {{"library=nemo-rl", "reference_offload=false"}, "is not what nemo-rl does"},
      {{"training={}", "serving={}"}, "serving"}};
  for (const auto& [keys, message] : cases) {
    const std::string error = error_of([&settings = keys] { estimate(grpo(settings)); });
    CAPTURE(error);
    CHECK(contains(error, message));
  }
}

}  // namespace
}  // namespace autotune
