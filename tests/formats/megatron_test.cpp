// Which flags say what. That Megatron accepts them is the business of tests/oracle.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "autotune/autotune.h"
#include "src/formats/megatron/export.h"
#include "testing.h"

namespace autotune {
namespace {

using Overrides = std::vector<std::string>;

Job small_job(const Overrides& overrides = {}) {
  return parse_job(R"(
model: {layers: 14, hidden: 1024, ffn_hidden: 4096, heads: 16, vocab: 32000}
cluster: {gpu: h100-sxm-80gb, gpus: 16}
training: {seq_len: 4096, global_batch: 64}
)",
                   overrides);
}

Layout pipeline(int pp, int vpp, const std::string& split) {
  return {.pp = pp, .dp = 16 / pp, .vpp = vpp, .pipeline_layout = split};
}

Layout one_stage() { return pipeline(1, 1, "Et*14L"); }

// With a space at each end, so that whole flags can be looked for.
std::string flags(const Layout& layout, const Overrides& overrides = {}) {
  return fmt::format(" {} ",
                     fmt::join(megatron_launch(small_job(overrides), layout).arguments, " "));
}

std::string split_flags(const Layout& layout, const Overrides& overrides = {}) {
  const std::string all = flags(layout, overrides);
  const std::string before = fmt::format("--pipeline-model-parallel-size {} ", layout.pp);
  const std::size_t start = all.find(before) + before.size();
  return all.substr(start, all.find("--use-distributed-optimizer") - start);
}

}  // namespace

TEST_CASE("a split is written with the simplest flags that express it") {
  CHECK(split_flags(pipeline(2, 1, "Et*7|t*7L")).empty());
  CHECK(split_flags(pipeline(2, 7, "E(t|)*13tL")) == "--num-virtual-stages-per-pipeline-rank 7 ");
  CHECK(split_flags(pipeline(4, 1, "Et*4|t*4|t*4|ttL")) == "--decoder-last-pipeline-num-layers 2 ");
  CHECK(split_flags(pipeline(2, 2, "Et*4|t*3|t*4|t*3L")) ==
        "--decoder-first-pipeline-num-layers 8 --decoder-last-pipeline-num-layers 6 "
        "--num-virtual-stages-per-pipeline-rank 2 ");
  CHECK(split_flags(pipeline(4, 2, "Et|(tt|)*6tL")) ==
        "--account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split "
        "--num-virtual-stages-per-pipeline-rank 2 ");
  CHECK(split_flags(pipeline(4, 1, "Ettt|t*5|t*4|ttL"))
            .starts_with("--pipeline-model-parallel-layout "));
}

TEST_CASE("only the layout string can move MTP layers off the last chunk") {
  const Overrides mtp{"model.mtp_layers=1"};
  CHECK(contains(split_flags(pipeline(4, 1, "Et*5|t*5|t*4m|L"), mtp), "-layout "));
  CHECK(split_flags(pipeline(2, 1, "Et*7|t*7mL"), mtp).empty());
}

TEST_CASE("Megatron counts recomputed layers by chunk") {
  Layout layout = pipeline(2, 2, "Et*4|t*3|t*4|t*3L");
  layout.recompute = Recompute::full;
  layout.recompute_layers = 6;
  CHECK(contains(flags(layout), " --recompute-method block --recompute-num-layers 3 "));
  layout.recompute_layers = 8;
  CHECK(contains(flags(layout), " --recompute-method uniform --recompute-num-layers 1 "));
}

TEST_CASE("each recomputed module is an argument of its own") {
  Layout layout = one_stage();
  layout.recompute = Recompute::selective;
  layout.recompute_modules = modules::layernorm | modules::mlp;
  CHECK(flags(layout).ends_with(" selective --recompute-modules layernorm mlp "));
}

TEST_CASE("gradients keep the job's precision, whichever is Megatron's default") {
  const auto with = [](const Overrides& overrides) { return flags(one_stage(), overrides); };
  CHECK(contains(with({"training.grad_precision=bf16"}), " --bf16 --grad-reduce-in-bf16 "));
  CHECK_FALSE(contains(with({"training.grad_precision=fp32"}), "--grad-reduce-in-bf16"));
  CHECK(contains(with({"training.precision=fp16", "training.grad_precision=fp32"}),
                 " --fp16 --accumulate-allreduce-grads-in-fp32 "));
  CHECK(contains(with({"training.precision=fp8"}),
                 " --fp8-format hybrid --fp8-recipe tensorwise --fp8-param-gather "));
}

TEST_CASE("a window of 4,096 tokens looks 4,095 back") {
  CHECK(contains(flags(one_stage(), {"model.sliding_window=4096"}), " --window-size 4095,0 "));
}

TEST_CASE("an order is judged by the ranks that it gives, not by its spelling") {
  Layout layout = pipeline(2, 1, "Et*7|t*7L");
  layout.order = "dp-pp";
  CHECK_FALSE(contains(flags(layout), "--use-tp-pp-dp-mapping"));
  layout.order = "pp-dp";
  CHECK(contains(flags(layout), " --use-tp-pp-dp-mapping "));
  layout.tp = 2;
  layout.dp = 4;
  layout.order = "dp-tp-pp";
  CHECK(contains(error_of([&] { flags(layout); }), "layout.order"));
}

TEST_CASE("one CUDA queue is asked for with tp, until Blackwell") {
  const auto variables = [](int tp, const std::string& gpu) {
    Layout layout = one_stage();
    layout.tp = tp;
    layout.dp /= tp;
    return megatron_launch(small_job({"cluster.gpu=" + gpu}), layout).environment.size();
  };
  CHECK(variables(1, "h100") == 1);
  CHECK(variables(2, "h100") == 2);
  CHECK(variables(2, "b200") == 1);
}

TEST_CASE("what no flag can express is refused by its key") {
  for (const std::string setting :
       {"training.framework=torchtitan", "training.loss=gathered", "training.loss=fused",
        "training.loss=chunked", "training.attention=flash1", "model.post_norms=true",
        "model.parallel_residual=true", "model.activation=gelu", "model.head=1",
        "model.attention_output_bias=true", "model.rotary_scaling=other", "model.swiglu_limit=7",
        "model.config_only=rope_interleave"}) {
    CAPTURE(setting);
    CHECK(contains(error_of([&] { flags(one_stage(), {setting}); }),
                   "cannot express " + setting.substr(0, setting.find('='))));
  }
}

TEST_CASE("zero_stage 2 and 3 are Megatron-FSDP, which always overlaps and reshards") {
  Layout layout = one_stage();
  CHECK_FALSE(contains(flags(layout), "fsdp"));
  layout.zero_stage = 2;
  CHECK(contains(flags(layout), " --data-parallel-sharding-strategy optim_grads "));
  layout.zero_stage = 3;
  CHECK(contains(flags(layout), " --data-parallel-sharding-strategy optim_grads_params "));
  CHECK(contains(flags(layout), " --ckpt-format fsdp_dtensor "));
  layout.reshard_after_forward = false;
  CHECK(contains(error_of([&] { flags(layout); }), "layout.reshard_after_forward"));
  layout.dp_overlap = false;
  CHECK(contains(error_of([&] { flags(layout); }), "layout.dp_overlap"));
}

TEST_CASE("16 ranks in shards of 2 are 8 optimizer instances") {
  Layout layout = one_stage();
  layout.shard_size = 2;
  CHECK(contains(flags(layout), " --num-distributed-optimizer-instances 8 "));
  layout.shard_size = 3;
  CHECK(contains(error_of([&] { flags(layout); }), "3 does not divide dp * cp = 16"));
}

TEST_CASE("DeepEP is the flex dispatcher, and HybridEP where NVLink spans nodes") {
  Layout layout = one_stage();
  layout.ep = 16;
  const auto with = [&layout](const std::string& setting) {
    return flags(layout, {"model.experts=64", "model.top_k=4", setting});
  };
  CHECK(contains(with("cluster.gpu=h100"), " flex --moe-flex-dispatcher-backend deepep "));
  CHECK(contains(with("cluster.gpu=gb200"), " flex --moe-flex-dispatcher-backend hybridep "));
  for (const char* setting :
       {"cluster.gpu=a100", "training.dispatcher=all-to-all", "training.capacity_factor=1",
        "training.precision=fp16", "model.hidden=8192", "cluster.gpus_per_node=4"}) {
    CAPTURE(setting);
    CHECK(contains(with(setting), " --moe-token-dispatcher-type alltoall "));
  }
}

}  // namespace autotune
