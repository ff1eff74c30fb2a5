// Long context and MoE settings, against calculations by hand.

#include "autotune/autotune.h"
#include "testing.h"

namespace autotune {
namespace {

using Overrides = std::vector<std::string>;

Estimate dense(const Overrides& overrides) {
  return estimate(
      parse_job("{model: llama3-8b, cluster: {gpu: h100, gpus: 32}, training: {seq_len: 65536, "
                "global_batch: 32}}",
                overrides));
}

Estimate moe(const Overrides& overrides) {
  return estimate(parse_job(R"(
model: qwen3-30b-a3b
cluster: {gpu: h100, gpus: 16}
training: {seq_len: 4096, global_batch: 512, dispatcher: all-to-all}
layout: {ep: 16}
)",
                            overrides));
}

double activations(const Estimate& plan) {
  return static_cast<double>(plan.stages[0].memory.activations);
}

}  // namespace

TEST_CASE("eight packed documents cost what a micro-batch of eight does") {
  const Estimate packed = dense({"document_len=8192"});
  const Estimate batched = dense({"seq_len=8192", "global_batch=256", "micro_batch=8"});
  CHECK(packed.step_s == Approx(batched.step_s));
  CHECK(packed.mfu == Approx(batched.mfu));
  CHECK(packed.peak_allocated_bytes == batched.peak_allocated_bytes);
  CHECK(dense({"document_len=1M"}).step_s == dense({}).step_s);
}

TEST_CASE("packing makes a ring's keys harder to hide, and no fewer") {
  const Overrides ring{"cp=16", "cp_exchange=ring"};
  Overrides packed = ring;
  packed.emplace_back("document_len=4096");
  CHECK(dense(packed).time.cp_communication > dense(ring).time.cp_communication);
}

TEST_CASE("two levels beat a ring across nodes, where heads alone cannot serve") {
  CHECK(contains(error_of([] { dense({"cp=32", "cp_exchange=all-to-all"}); }), "8 KV heads"));
  const Estimate both = dense({"cp=32", "cp_exchange=two-level"});
  CHECK(both.step_s < dense({"cp=32", "cp_exchange=ring"}).step_s);
  const Job job = parse_job("", {"model=llama3-8b", "gpu=h100", "gpus=32", "seq_len=64k",
                                 "global_batch=32", "cp=32", "tp=1"});
  CHECK(search(job).plans.at(0).layout.cp_exchange == CpExchange::two_level);
}

// A routed row keeps its input of 2048, and 3 * 768 between the experts' two GEMMs.
TEST_CASE("the busiest rank keeps the rows of its extra tokens") {
  const double rows = 0.5 * 4096 * 8;
  CHECK(activations(moe({"expert_imbalance=1.5"})) - activations(moe({"expert_imbalance=1"})) ==
        Approx(48 * rows * (2048 + 3 * 768) * 2));
  CHECK(moe({"expert_imbalance=1.5"}).step_s > moe({"expert_imbalance=1"}).step_s);
  CHECK(moe({"expert_imbalance=4", "ep=1"}).step_s == moe({"ep=1"}).step_s);
  CHECK(moe({"expert_imbalance=4", "ep=2"}).step_s == moe({"expert_imbalance=2", "ep=2"}).step_s);
}

TEST_CASE("ep_overlap hides all-to-alls only where a micro-batch has a partner") {
  CHECK(moe({"ep_overlap=true"}).time.ep_communication < 0.7 * moe({}).time.ep_communication);
  CHECK(moe({"ep_overlap=true", "global_batch=16"}).step_s == moe({"global_batch=16"}).step_s);
}

TEST_CASE("graphs spare the host, and ungrouped experts load it") {
  const Estimate plain = moe({"seq_len=512"});
  const Estimate graphed = moe({"seq_len=512", "cuda_graphs=true"});
  CHECK(graphed.time.host < plain.time.host / 2);
  CHECK(graphed.time.gemm == plain.time.gemm);
  CHECK(moe({"seq_len=512", "grouped_gemm=false"}).time.host > plain.time.host);
}

TEST_CASE("a note offers ep_overlap or graphs only to a job that they would speed up") {
  for (const std::string key : {"ep_overlap", "cuda_graphs"}) {
    CAPTURE(key);
    const Estimate off = moe({"seq_len=2048", "expert_imbalance=1"});
    const Estimate on = moe({"seq_len=2048", "expert_imbalance=1", key + "=true"});
    CHECK(any_has(off.notes, "training." + key));
    CHECK(on.step_s < off.step_s);
    CHECK_FALSE(any_has(on.notes, "training." + key));
    for (const char* obstacle : {"framework=deepspeed", "recompute=full"})
      CHECK_FALSE(any_has(moe({"seq_len=2048", obstacle}).notes, key));
  }
  CHECK_FALSE(any_has(moe({"seq_len=2048", "document_len=512"}).notes, "cuda_graphs"));
  CHECK_FALSE(any_has(moe({"seq_len=2048", "mtp_layers=2"}).notes, "ep_overlap"));
  CHECK_FALSE(any_has(moe({"seq_len=2048", "offload=activations"}).notes, "a search with"));
  CHECK(any_has(moe({"seq_len=2048", "capacity_factor=1"}).notes, "ep_overlap"));
  CHECK_FALSE(
      any_has(moe({"seq_len=2048", "capacity_factor=1", "cuda_graphs=true"}).notes, "ep_overlap"));
}

TEST_CASE("without fp8_weights a rank keeps two more bytes of each layer's weight") {
  const auto weights = [](const std::string& narrow) {
    return static_cast<double>(dense({"precision=fp8", narrow}).stages[0].memory.weights);
  };
  CHECK(weights("fp8_weights=false") - weights("fp8_weights=true") ==
        Approx(2.0 * 32 * (4096 * (6144 + 4096) + 3 * 4096 * 14336)));
}

TEST_CASE("what a framework or a GPU lacks is refused, with the reason") {
  const auto refusal = [](const Overrides& overrides) {
    return error_of([&] { dense(overrides); });
  };
  CHECK(contains(refusal({"precision=fp8", "fp8_recipe=mxfp8"}), "does not run on h100"));
  CHECK(contains(refusal({"framework=fsdp", "cuda_graphs=true"}), "megatron alone"));
  CHECK(contains(refusal({"ep_overlap=true"}), "needs experts"));
  CHECK(contains(refusal({"document_len=8k", "attention=unfused"}), "only masked"));
  CHECK(contains(refusal({"document_len=8k", "cuda_graphs=true"}), "packed documents"));
  CHECK(
      contains(refusal({"document_len=8k", "cp=16", "cp_exchange=two-level"}), "packed documents"));
  CHECK(contains(refusal({"framework=deepspeed", "cp=16", "cp_exchange=two-level"}), "two-level"));
  CHECK(contains(refusal({"cp=8", "cp_exchange=two-level"}), "only one level"));
}

TEST_CASE("pruning changes no plan under ep_overlap, graphs or imbalance") {
  for (const char* setting :
       {"ep_overlap=true", "cuda_graphs=true", "expert_imbalance=2", "grouped_gemm=false"}) {
    const Job job = parse_job("", {"model=qwen3-30b-a3b", "layers=4", "gpu=h100", "gpus=16",
                                   "seq_len=2048", "global_batch=64", "cp=1", "etp=1", setting});
    CAPTURE(setting);
    CHECK(to_json(job, search(job, {.advise = false})) ==
          to_json(job, search(job, {.prune = false, .advise = false})));
  }
}

}  // namespace autotune
