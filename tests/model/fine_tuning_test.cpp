#include <fmt/format.h>

#include <algorithm>

#include "autotune/error.h"
#include "problems.h"
#include "search/search.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr std::string_view kLlama = R"(
model: llama3-8b
cluster: {gpu: h100, gpus: 8}
training: {seq_len: 4096, global_batch: 16}
)";
constexpr double kProcess = 4 * kGiB;  // on the host, for each rank
constexpr double kParameters = 8030261248;
constexpr double kLayerMatrices = 32 * (2 * 4096.0 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14336);

constexpr std::string_view kSmall = R"(
model: {layers: 6, hidden: 2048, ffn_hidden: 8192, heads: 16, vocab: 32000}
cluster: {gpu: h100, gpus: 4}
training: {seq_len: 4096, global_batch: 8}
)";

Estimate llama(const Overrides& keys) { return Case(kLlama, keys).estimate(); }

bool near(double value, double expected, double share = 1e-3) {
  return std::abs(value - expected) <= share * expected;
}

// For each parameter, over all eight GPUs.
double sharded(Bytes on_one) { return 8.0 * static_cast<double>(on_one) / kParameters; }

std::string refusal(const Overrides& keys) {
  try {
    llama(keys);
  } catch (const Error& error) {
    return error.key();
  }
  return "accepted";
}

Overrides random_job(Dice& dice) {
  const bool lora = dice.chance(0.4);
  Overrides keys{fmt::format("cluster.gpus={}", dice.pick({1, 2, 4, 8})),
                 fmt::format("cluster.gpus_per_node={}", dice.pick({2, 8})),
                 fmt::format("cluster.host_memory={}GiB", dice.pick({9, 12, 36, 100})),
                 fmt::format("training.seq_len={}", dice.pick({512, 4096})),
                 fmt::format("training.framework={}",
                             lora ? dice.pick({"transformers", "deepspeed"})
                                  : dice.pick({"megatron", "megatron", "deepspeed", "transformers",
                                               "torchtitan", "other"})),
                 "layout.micro_batch=[1, 2]"};
  if (lora) {
    keys.push_back(fmt::format("training.lora={{rank: 16, base_precision: {}}}",
                               dice.pick({"bf16", "int8", "int4"})));
  }
  if (dice.chance(0.3))
    keys.insert(keys.end(), {"model.experts=4", "model.top_k=2", "model.expert_ffn_hidden=2048"});
  if (dice.chance(0.4))
    keys.emplace_back("layout.offload=[none, optimizer, parameters, activations, all]");
  return keys;
}

TEST_CASE("a job needs no less memory when its logits outgrow a recomputed layer") {
  for (const char* lora : {"training.lora.rank=16", "training.master_weights=false"}) {
    Bytes before = 0;
    bool crossed = false;
    for (int vocab = 8192; vocab <= 65536; vocab += 1024) {
      const Estimate plan =
          llama({"training.framework=transformers", "layout.recompute=full", "layout.zero_stage=0",
                 "training.seq_len=32768", lora, fmt::format("model.vocab={}", vocab)});
      CAPTURE(lora, vocab);
      CHECK(plan.required_bytes > before);
      crossed = plan.stages.front().memory.logits > 0;
      if (before == 0) REQUIRE_FALSE(crossed);
      before = plan.required_bytes;
    }
    CHECK(crossed);
  }
}

TEST_CASE("foreach Adam needs little more than the copy of one moment") {
  const auto required = [](const char* fused) {
    return static_cast<double>(llama({"training.framework=transformers", "layout.recompute=full",
                                      "layout.zero_stage=0", "training.seq_len=512", fused})
                                   .required_bytes);
  };
  const double more =
      required("training.fused_optimizer=false") - required("training.fused_optimizer=true");
  CHECK(more > 0);
  CHECK(more < 1.05 * 4 * kParameters);
}

TEST_CASE("each optimizer keeps the bytes of its moments and master weights") {
  const auto state = [](const Overrides& keys) {
    return sharded(llama(keys).stages[0].memory.optimizer);
  };
  // Megatron's precision-aware optimizer stores only a master weight's remainder.
  CHECK(near(state({"training.optimizer=adam-bf16"}), 2 + 2 + 2));
  CHECK(near(state({"training.optimizer=adam-bf16", "training.framework=torchtitan"}), 2 + 2));
  CHECK(near(state({"training.optimizer=muon"}), 12 - 4 * kLayerMatrices / kParameters));
}

TEST_CASE("Muon's step takes at least its Newton-Schulz FLOPs at the peak rate") {
  const auto flops = [](double n, double m) { return 5 * (4 * n * n * m + 2 * n * n * n); };
  const double layer =
      flops(4096, 6144) + flops(4096, 4096) + flops(4096, 28672) + flops(4096, 14336);
  const double least_s = 32 * layer / 8 / 989e12;
  const double extra_s =
      llama({"training.optimizer=muon"}).time.optimizer - llama({}).time.optimizer;
  CHECK(extra_s > least_s);
  CHECK(extra_s < 2 * least_s);
}

TEST_CASE("LoRA needs two thirds of the linear layers' FLOPs, and no state for frozen weights") {
  const Overrides plain{"training.framework=transformers", "training.seq_len=128"};
  Overrides adapted = plain;
  adapted.emplace_back("training.lora={rank: 1}");
  const Estimate full = llama(plain);
  const Estimate lora = llama(adapted);
  CHECK(near(lora.mfu * lora.step_s, full.mfu * full.step_s * 2 / 3, 0.01));
  const MemoryByKind& memory = lora.stages[0].memory;
  CHECK(near(sharded(memory.weights), 2));
  CHECK(memory.optimizer == lora.trainable_parameters);  // two fp32 moments over eight GPUs
  CHECK(lora.stages[0].parameters == lora.parameters + lora.trainable_parameters);
}

TEST_CASE("offloaded state leaves the GPU for the host") {
  // DeepSpeed's own estimator counts 18 bytes, without the 16-bit gradients that accumulate.
  const Estimate zero = llama({"training.framework=deepspeed", "layout.offload=parameters"});
  const MemoryByKind& memory = zero.stages[0].memory;
  CHECK(memory.weights + memory.gradients + memory.optimizer == 0);
  CHECK(near(static_cast<double>(zero.host_required_bytes), 20 * kParameters + 8 * kProcess));

  const Estimate megatron = llama({"layout.offload=optimizer"});
  CHECK(megatron.stages[0].memory.optimizer == 0);
  CHECK(megatron.stages[0].memory.gradients == llama({}).stages[0].memory.gradients);
  CHECK(near(static_cast<double>(megatron.host_required_bytes), 16 * kParameters + 8 * kProcess));
  CHECK(megatron.time.offload > kParameters / 8 * 8 / 64e9);  // fp32, down and up
}

TEST_CASE("a node holds what its own stages offload") {
  const auto host = [](const char* node) {
    return static_cast<double>(
        llama({"layout.offload=optimizer", "layout.pp=4", node}).host_required_bytes);
  };
  CHECK(near(host("cluster.gpus_per_node=8"), 16 * kParameters + 8 * kProcess));
  CHECK(near(host("cluster.gpus_per_node=4"), 8 * kParameters + 4 * kProcess));
}

TEST_CASE("the Trainer offloads the input of each recomputed layer, and waits for both copies") {
  const Overrides keys{"training.framework=transformers", "layout.recompute=full"};
  Overrides moved = keys;
  moved.emplace_back("layout.offload=activations");
  const Estimate before = llama(keys);
  const Estimate after = llama(moved);
  const Bytes inputs = 32LL * 4096 * 4096 * 2;
  CHECK(after.host_required_bytes == 8 * (inputs + to_bytes(kProcess)));
  CHECK(before.stages[0].memory.activations - after.stages[0].memory.activations == inputs);
  CHECK(after.time.offload > 2.0 * after.micro_batches * inputs / 64e9);
}

TEST_CASE("what a framework lacks is refused under the key to change") {
  const char* trainer = "training.framework=transformers";
  CHECK(refusal({"training.framework=nanotron", "training.lora={rank: 8}"}) == "training.lora");
  CHECK(refusal({"training.lora={rank: 8, base_precision: int4}"}) ==
        "training.lora.base_precision");
  CHECK(refusal({trainer, "training.lora={rank: 8, base_precision: int4}", "layout.tp=2"}) ==
        "layout.tp");
  CHECK(refusal({trainer, "training.lora={rank: 8, base_precision: int8}",
                 "layout.zero_stage=3"}) == "layout.zero_stage");
  CHECK(refusal({"training.optimizer=adam-8bit"}) == "training.optimizer");
  CHECK(refusal({trainer, "training.optimizer=muon"}) == "training.optimizer");
  CHECK(refusal({"layout.offload=parameters"}) == "layout.offload");
  CHECK(refusal({trainer, "layout.offload=optimizer"}) == "layout.offload");
  CHECK(refusal({trainer, "layout.offload=activations", "layout.recompute=none"}) ==
        "layout.offload");
  CHECK(refusal({"training.framework=nanotron", "layout.offload=optimizer"}) == "layout.offload");
  CHECK(refusal({"training.framework=deepspeed", "layout.offload=parameters",
                 "layout.zero_stage=2"}) == "layout.zero_stage");
}

TEST_CASE("FSDP moves each weight of a hybrid model once a pass") {
  Overrides keys{"training.framework=transformers", "training.global_batch=8",
                 "layout.dp_overlap=false"};
  const auto seconds_each = [&keys] {
    const Estimate plan = llama(keys);
    return plan.time.dp_communication / static_cast<double>(plan.parameters);
  };
  const double plain = seconds_each();
  keys.insert(keys.end(), {"model.linear_value_heads=32", "model.linear_key_head_dim=128",
                           "model.linear_value_head_dim=128", "model.full_attention_every=4"});
  CHECK(near(seconds_each(), plain, 0.07));
}

// Rank 8 on 32 layers, each with 4096 -> 6144, 4096 -> 4096, 4096 -> 28672 and 14336 -> 4096.
TEST_CASE("Megatron's LoRA has one adapter for each fused layer, whatever splits the model") {
  for (const char* split : {"layout.tp=1", "layout.tp=4", "layout.pp=4"}) {
    const Estimate plan = llama({"training.lora={rank: 8}", split});
    CHECK(plan.trainable_parameters == 32LL * 8 * (10240 + 8192 + 32768 + 18432));
    CHECK(plan.stages[0].memory.optimizer < plan.stages[0].memory.weights / 20);
  }
}

TEST_CASE("the search offloads only when nothing else fits, and never beyond the host") {
  const auto search = [](const Overrides& keys) {
    const Case job(kLlama, keys);
    return search_layouts(job.problem, job.choices, {.advise = false});
  };
  for (const Estimate& plan : search({}).plans) CHECK(plan.layout.offload == Offload::none);
  const SearchResult alone = search({"cluster.gpus=1"});
  REQUIRE_FALSE(alone.plans.empty());
  CHECK(alone.plans.front().layout.offload != Offload::none);
  CHECK_FALSE(alone.closest);
  // The host needs 16 bytes for each of 8 billion parameters.
  CHECK(search({"cluster.gpus=1", "cluster.host_memory=110GiB"}).plans.empty());
}

TEST_CASE("pruning changes no plan under LoRA or offload") {
  int offloading = 0;
  for (unsigned seed = 0; seed < 120; ++seed) {
    Dice dice(seed);
    const Overrides keys = random_job(dice);
    INFO(fmt::format("seed {}", seed));
    Case job(kSmall, keys);
    job.problem.cluster.gpu.memory = to_bytes(dice.real(2, 10) * kGiB);
    const auto search = [&job](bool prune) {
      return search_layouts(job.problem, job.choices,
                            {.top = 4, .threads = 1, .prune = prune, .advise = false})
          .plans;
    };
    const std::vector<Estimate> pruned = search(true);
    const std::vector<Estimate> whole = search(false);
    REQUIRE(pruned.size() == whole.size());
    for (std::size_t i = 0; i < whole.size(); ++i) {
      REQUIRE(pruned[i].layout == whole[i].layout);
      REQUIRE(pruned[i].fits);
      REQUIRE(job.estimate(pin(pruned[i].layout)).step_s == pruned[i].step_s);
      offloading += pruned[i].layout.offload == Offload::none ? 0 : 1;
    }
  }
  CHECK(offloading > 20);
}

}  // namespace
}  // namespace autotune
