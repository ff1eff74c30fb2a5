#include <limits>

#include "fixtures.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

Job built_job() {
  return {.model = {.layers = 2, .hidden = 1024, .ffn_hidden = 4096, .heads = 16, .vocab = 32000},
          .cluster = {.gpu = find_device("h100"), .gpus = 16},
          .training = {.seq_len = 2048, .global_batch = 16}};
}

}  // namespace

TEST_CASE("a job built in code gets every default, and completing it again changes nothing") {
  const Job job = complete(built_job());
  CHECK(job.model.kv_heads == 16);
  CHECK(job.model.head_dim == 64);
  CHECK(job.model.activation == Activation::silu);
  CHECK(job.cluster.gpus_per_node == 8);
  CHECK(job.cluster.nvlink_domain == 8);
  CHECK(job.cluster.node_network_gbit == 3200);
  CHECK(job.training.grad_precision == GradPrecision::fp32);
  CHECK(job.training.attention == Attention::cudnn);
  CHECK(job.training.loss == Loss::parallel);
  CHECK(same_job(complete(job), job));
}

TEST_CASE("a job built in code is held to the limits of a file") {
  Job job = built_job();
  const auto refusal = [&] { return error_of([&] { complete(job); }); };
  job.layout.tp = {2, 0};
  CHECK(refusal().starts_with("layout.tp = 0 is out of range"));
  job.training.capacity_factor = std::numeric_limits<double>::quiet_NaN();
  CHECK(refusal().starts_with("training.capacity_factor = nan"));
  job.cluster.gpus = 0;
  CHECK(refusal().starts_with("cluster.gpus is missing"));
  job.model.heads = -4;
  CHECK(refusal().starts_with("model.heads = -4"));
}

TEST_CASE("latent attention has a key for every head, as wide as its two parts") {
  const Model model =
      job_with({"model=deepseek-v3", "model.kv_heads=1", "model.head_dim=56"}).model;
  CHECK(model.kv_heads == 128);
  CHECK(model.head_dim == 192);
}

TEST_CASE("a model with experts in every layer needs only one of the two MLP widths") {
  const std::vector<std::string> experts_only = {"model=qwen3-30b-a3b", "model.ffn_hidden=0"};
  CHECK(job_with(experts_only).model.ffn_hidden == 768);
  CHECK(job_with({"model=mixtral-8x7b"}).model.expert_ffn_hidden == 14336);
  CHECK(contains(refusal_with({"model=deepseek-v3", "model.ffn_hidden=0"}), "dense_layers needs"));
}

TEST_CASE("a learned position table covers the sequence") {
  CHECK(job_with({"model.positions=learned"}).model.max_positions == 4096);
  CHECK(contains(refusal_with({"model=gpt2"}), "4096 is more than the model's 1024"));
}

TEST_CASE("an NVLink domain is the node, unless the device comes in racks") {
  const Cluster half = job_with({"cluster.gpus_per_node=4"}).cluster;
  CHECK(half.nvlink_domain == 4);
  CHECK(half.node_network_gbit == 1600);
  const Cluster rack = job_with({"cluster.gpu=gb200"}).cluster;
  CHECK(rack.gpus_per_node == 4);
  CHECK(rack.nvlink_domain == 72);
  CHECK(job_with({"cluster.gpu.nvlink_domain=2"}).cluster.nvlink_domain == 2);
  CHECK(job_with({"cluster.gpus=12"}).cluster.gpus_per_node == 8);
}

TEST_CASE("kernels and gradients follow the device, the precision and the framework") {
  CHECK(job_with({"cluster.gpu=a100"}).training.attention == Attention::flash2);
  CHECK(job_with({"cluster.gpu=mi300x"}).training.attention == Attention::flash2);

  const Training volta = job_with({"cluster.gpu=v100", "training.precision=fp16"}).training;
  CHECK(volta.attention == Attention::unfused);
  CHECK(volta.grad_precision == GradPrecision::bf16);

  const Training fsdp = job_with({"training.framework=fsdp"}).training;
  CHECK(fsdp.grad_precision == GradPrecision::bf16);
  CHECK(fsdp.loss == Loss::gathered);

  const Training single = job_with({"training.framework=fsdp", "training.precision=fp32"}).training;
  CHECK(single.attention == Attention::unfused);
  CHECK(single.grad_precision == GradPrecision::fp32);
}

TEST_CASE("a job that contradicts itself or its device is refused") {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases = {
      {{"model.kv_heads=5"}, "5 does not divide the model's 32 heads"},
      {{"model.hidden=4100"}, "or give head_dim"},
      {{"model.experts=4", "model.top_k=5"}, "more than the 4 experts"},
      {{"model.experts=4"}, "model.top_k is missing"},
      {{"model.top_k=2"}, "needs model.experts"},
      {{"model.kv_lora_rank=512"}, "model.qk_nope_head_dim is missing"},
      {{"model.q_lora_rank=512"}, "needs model.kv_lora_rank"},
      {{"model=deepseek-v3", "model.layers=2"}, "3 is more than the 2 layers"},
      {{"model=deepseek-v3", "model.router_groups=7"}, "does not divide the 256 experts"},
      {{"model=deepseek-v3", "model.head=1"}, "needs head: lm"},
      {{"model.layers=1024", "model.hidden=512k", "model.ffn_hidden=1M"}, "the limit is 1e+15"},
      {{"cluster.nvlink_domain=12"}, "nodes of 8 GPUs"},
      {{"cluster.memory_margin=80GiB"}, "leaves nothing"},
      {{"cluster.gpu=a100", "training.precision=fp8"}, "fp8 does not exist on a100"},
      {{"cluster.gpu=v100", "training.precision=bf16"}, "use fp16"},
      {{"cluster.gpu=v100", "training.precision=fp16", "training.attention=flash2"}, "use unfused"},
      {{"training.precision=fp32", "training.attention=flash2"}, "no fp32 kernel"},
      {{"cluster.gpu=b200", "training.attention=flash3"}, "use cudnn"},
  };
  for (const auto& [overrides, words] : cases) {
    const std::string refusal = refusal_with(overrides);
    INFO(words << " in: " << refusal);
    CHECK(contains(refusal, words));
  }
}

TEST_CASE("an error names the place of its key exactly once") {
  Job job = parse_job(small_job("layout:\n  tp: 2\n"), {"layout.pp=2"});
  const auto message = [&](const char* key) {
    return std::string(located(job, located(job, Error(key, "no"))).what());
  };
  CHECK(message("layout.tp") == "<job>:5: no");
  CHECK(message("layout.pp") == "--set: no");
  CHECK(message("layout.dp") == "<job>: no");
  CHECK(message("model.heads") == "<job>:1: no");
  CHECK(message("") == "<job>: no");
  CHECK(located(job, Error("layout.tp", "no")).key() == "layout.tp");

  job.training.seq_len = -1;
  CHECK(error_of([&] { complete(job); }).starts_with("<job>:3: training.seq_len = -1"));
}

}  // namespace autotune
