#include "fixtures.h"
#include "src/job/fields.h"

namespace autotune {
namespace {

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::vector<Modules> module_sets(const std::string& value) {
  return parse_job(small_job("layout:\n  recompute_modules: " + value)).layout.recompute_modules;
}

}  // namespace

TEST_CASE("three lines are a job") {
  const Job job = parse_job(small_job());
  CHECK(job.model.layers == 32);
  CHECK(job.cluster.gpu.name == "h100-sxm-80gb");
  CHECK(job.cluster.gpus == 8);
  CHECK(job.training.seq_len == 4096);
  CHECK(job.training.global_batch == 64);
  CHECK(job.layout == LayoutChoices{});
}

TEST_CASE("a model and a device can be written out") {
  const Job job = parse_job(R"(
format: 1
model: {layers: 2, hidden: 512, ffn_hidden: 2048, heads: 8, vocab: 1000, gated_mlp: false,
        head: 1, dropout: 0.1, experts: 0, dense_layers: 0, q_lora_rank: 0, mtp_layers: 0}
cluster:
  gpus: 2
  gpu: {architecture: ada, memory: 24GiB, sms: 128, bf16_tflops: 165, memory_gb_s: 1008,
        scale_up_gb_s: 32, gpus_per_node: 2, nic_gbit: 12.5}
training: {seq_len: 512, global_batch: 4, precision: fp16, grad_precision: fp16}
)");
  CHECK(job.model.activation == Activation::gelu);
  CHECK(job.model.head == 1);
  CHECK(job.model.dropout);
  CHECK(job.cluster.gpu.memory == 25'769'803'776);
  CHECK(job.cluster.gpu.fp32_tflops == 82.5);
  CHECK(job.cluster.node_network_gbit == 25);
  CHECK(job.training.grad_precision == GradPrecision::bf16);
}

TEST_CASE("an override changes one key of a preset or a device, and what derives from it") {
  const Job job = job_with({"model.hidden=2048", "cluster.gpu.memory=64GB", "layout.tp=[2, 4]"});
  CHECK(job.model.layers == 32);
  CHECK(job.model.head_dim == 64);
  CHECK(job.cluster.gpu.memory == 64'000'000'000);
  CHECK(job.cluster.gpu.sms == 132);
  CHECK(job.layout.tp == std::vector{2, 4});
  CHECK(job_with({"model={base: llama3-8b, hidden: 2048}"}).model == job.model);
}

TEST_CASE("the last override wins, and an empty one opens a pinned key") {
  CHECK(job_with({"layout.tp=2", "Layout.TP=4"}).layout.tp == std::vector{4});
  CHECK(parse_job(small_job("layout: {tp: 2}"), {"layout.tp="}).layout.tp.empty());
}

TEST_CASE("a pipeline layout needs no quotes in an override") {
  const std::string split = "Et*3|(tt|)*29,m|L";
  CHECK(job_with({"layout.pipeline_layout=" + split}).layout.pipeline_layout == std::vector{split});
}

TEST_CASE("a list limits a layout key, and its repeats are dropped") {
  const LayoutChoices layout =
      parse_job(
          small_job("layout: {tp: [4, 2, 4], recompute: [none, full], dp_overlap: [yes, no]}"))
          .layout;
  CHECK(layout.tp == std::vector{4, 2});
  CHECK(layout.recompute == std::vector{Recompute::none, Recompute::full});
  CHECK(layout.dp_overlap == std::vector{true, false});
}

TEST_CASE("bare module names are one set; lists and joined names are alternatives") {
  const Modules both = modules::mla_up_proj | modules::mlp;
  CHECK(module_sets("mla_up_proj,mlp") == std::vector{both});
  CHECK(module_sets("[mla_up_proj, mlp]") == std::vector{both});
  CHECK(module_sets("[[mla_up_proj, mlp], [moe]]") == std::vector{both, modules::moe});
  CHECK(module_sets("['mla_up_proj, mlp', moe]") == std::vector{both, modules::moe});
  CHECK(module_sets("[none, mlp]") == std::vector{0U, modules::mlp});
  for (const char* nothing : {"''", "none", "[]"}) CHECK(module_sets(nothing) == std::vector{0U});
}

TEST_CASE("a layout as the JSON output prints it pins that layout") {
  const Job job = parse_job(small_job(R"(layout: {"tp":1,"pp":1,"dp":1,"cp":1,"ep":1,"etp":1,
    "vpp":1,"schedule":"1f1b","micro_batch":1,"first_stage_layers":0,"last_stage_layers":0,
    "pipeline_layout":"Et*32L",
    "sequence_parallel":false,"zero_stage":1,"shard_size":0,"reshard_after_forward":true,
    "recompute":"none","recompute_layers":0,
    "recompute_modules":"","cp_exchange":"ring","tp_overlap":false,"dp_overlap":true,
    "offload":"none","order":"tp-cp-ep-dp-pp","reduce_bucket_size":500000000,
    "allgather_bucket_size":500000000,"stage3_prefetch_bucket_size":50000000,
    "stage3_param_persistence_threshold":100000,"stage3_max_live_parameters":1000000000,
    "stage3_max_reuse_distance":1000000000,"ep_overlap":false,"cuda_graphs":false,
    "dispatcher":"auto","sync_each_batch":false,"eval_batch":0})"));
  LayoutChoices pinned = pin({.pipeline_layout = "Et*32L"});
  pinned.dispatcher.clear();  // it is `auto` at ep 1
  CHECK(job.layout == pinned);
}

TEST_CASE("a memory margin is a size or a share of the device") {
  const auto margin = [](const std::string& value) {
    return job_with({"cluster.gpu.memory=100GB", "cluster.memory_margin=" + value})
        .cluster.memory_margin;
  };
  CHECK(margin("4GB") == 4'000'000'000);
  CHECK(margin("4 GiB") == 4'294'967'296);
  CHECK(margin("512mib") == 536'870'912);
  CHECK(margin("5%") == 5'000'000'000);
  CHECK(margin("0.05") == 5'000'000'000);
  CHECK(margin("0") == 0);
}

TEST_CASE("paths in a job start from its folder, and paths in an override do not") {
  TemporaryFolder folder;
  folder.write("tiny/config.json", R"({"model_type": "llama", "num_hidden_layers": 3,
    "hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 100})");
  const std::string file =
      folder.write("job.yaml", replaced(replaced(small_job(), "llama3-8b", "tiny"), "gpus: 8",
                                        "gpus: 8, profile: measured.yaml"));
  const Job job = load_job(file, {"model.layers=5"});
  CHECK(job.model.name == "tiny");
  CHECK(job.model.hidden == 64);
  CHECK(job.model.layers == 5);
  CHECK(job.cluster.profile == (folder.path() / "measured.yaml").string());
  CHECK(load_job(file, {"cluster.profile=other.yaml"}).cluster.profile == "other.yaml");
}

TEST_CASE("a number reads the same however it is typed") {
  for (const std::string typed :
       {"8192", "8k", "8 K", "8,192", "8_192", "8 192", "+8192", "8192.0", "8.192e3", "'8192'"}) {
    INFO(typed);
    CHECK(job_with({"training.seq_len=" + typed}).training.seq_len == 8192);
  }
  CHECK(job_with({"training.seq_len=1M"}).training.seq_len == 1'048'576);
  CHECK(job_with({"layout.dp=1,024"}).layout.dp == std::vector{1024});
}

TEST_CASE("a file reads the same however it is saved") {
  const std::string clean = "# A title\n" + small_job("layout:\n  tp: 2  # two\n  pp: 2\n");
  std::string little_endian = "\xFF\xFE";
  std::string big_endian = "\xFE\xFF";
  for (const char c : replaced(clean, "\n", "\r\n")) {
    little_endian += {c, '\0'};
    big_endian += {'\0', c};
  }
  for (const std::string& saved :
       {"\xEF\xBB\xBF" + clean, replaced(clean, "\n", "\r\n"), replaced(clean, "\n", "\r"),
        replaced(clean, "\n", "  \n\n"), replaced(clean, " ", "\xC2\xA0"),
        replaced(clean, "tp: ", "tp:\t"), replaced(clean, "seq_len", "Seq-Len"),
        "---\n" + clean + "---\n", replaced(replaced(clean, "tp: ", "tp: &n "), "pp: 2", "pp: *n"),
        little_endian, big_endian}) {
    INFO(saved);
    CHECK(same_job(parse_job(saved), parse_job(clean)));
  }
}

TEST_CASE("a word reads the same in any case, and under its name in PyTorch or Megatron") {
  const Job job = job_with({"training.precision=Float16", "training.framework=Megatron_DeepSpeed",
                            "training.fused_kernels=No", "layout.cp_exchange=a2a"});
  CHECK(job.training.precision == Precision::fp16);
  CHECK(job.training.framework == Framework::megatron_deepspeed);
  CHECK(job.training.fused_kernels == false);
  CHECK(job.layout.cp_exchange == std::vector{CpExchange::all_to_all});
}

TEST_CASE("an override needs no section, and names training's key where the layout has it too") {
  CHECK(same_job(job_with({"TP=2", "gpu.memory=40GiB", "layers=4", "seq-len=1k"}),
                 job_with({"layout.tp=2", "cluster.gpu.memory=40GiB", "model.layers=4",
                           "training.seq_len=1024"})));
  Job job;
  std::set<std::string_view> seen{"format", "model", "cluster", "training", "layout", "gpu"};
  std::set<std::string_view> shared;
  for (const Fields& fields : {fields_of(job.model), fields_of(job.cluster),
                               fields_of(job.training), fields_of(job.layout)}) {
    for (const Field& field : fields) {
      if (!seen.insert(field.name).second) shared.insert(field.name);
    }
  }
  CHECK(shared == std::set<std::string_view>{"ep_overlap", "cuda_graphs", "dispatcher"});
  CHECK(job_with({"cuda_graphs=true"}).training.cuda_graphs == true);
}

}  // namespace autotune
