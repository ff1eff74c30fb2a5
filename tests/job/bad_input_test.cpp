#include <fmt/format.h>

#include "fixtures.h"

namespace autotune {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

void check_lines(const Cases& cases) {
  for (const auto& [lines, words] : cases) {
    const std::string refusal = refusal_of(small_job(lines));
    INFO(words << " in: " << refusal);
    CHECK(contains(refusal, words));
  }
}

void check_overrides(const Cases& cases) {
  for (const auto& [assignment, words] : cases) {
    const std::string refusal = refusal_with({assignment});
    INFO(assignment << " gave: " << refusal);
    CHECK(refusal.starts_with("--set: "));
    CHECK(contains(refusal, words));
  }
}

}  // namespace

TEST_CASE("an error names the file, the line, the key and the way out") {
  TemporaryFolder folder;
  const std::string file = folder.write("job.yaml", small_job("layout:\n  zero_stage: 4\n"));
  CHECK(error_of([&] { load_job(file); }) ==
        file + ":5: layout.zero_stage = 4 is out of range; use 0 to 3");
}

TEST_CASE("no size may be zero, negative, huge or mistyped") {
  for (const char* key :
       {"model.layers", "model.hidden", "model.kv_heads", "model.head_dim", "model.vocab",
        "cluster.gpus", "cluster.gpus_per_node", "cluster.node_network_gbit", "cluster.gpu.memory",
        "training.seq_len", "training.global_batch", "layout.tp", "layout.micro_batch"}) {
    for (const char* value : {"0", "-1", "1e999", "99999999999999999999", "nan", ".inf", "8x",
                              "eight", "true", "[[1]]", "{a: 1}", "''"}) {
      check_overrides({{fmt::format("{}={}", key, value), key}});
    }
  }
}

TEST_CASE("a value with two readings is refused") {
  check_overrides({{"model.vocab=32k", "32000 or 32768"},
                   {"model.vocab=32.000", "fraction or thousands"},
                   {"model.layers=010", "octal"},
                   {"model.layers=2.5", "whole number"},
                   {"training.global_batch=4M", "counts sequences"},
                   {"training.capacity_factor=1,25", "with a point"},
                   {"layout.dp=1,128", "brackets"},
                   {"cluster.gpu.memory=80", "needs a unit"},
                   {"cluster.memory_margin=4", "5%"}});
  check_lines({{"layout: {dp: 1,024}", "a comma ends a value"},
               {"layout: {dp: [1,024]}", "cut at a comma"},
               {"layout: {recompute_modules: mlp,moe}", "a comma ends a value"}});
}

TEST_CASE("a wrong word is refused with the right ones") {
  check_overrides({{"training.precision=int8", "use bf16, fp16, fp8, fp32 or nvfp4"},
                   {"layout.recompute_modules=mlp,attn", "= attn is not known"},
                   {"layout.tp_overlap=maybe", "true or false"},
                   {"layout.tp=[]", "admits nothing"},
                   {"model.head=critic", "must be lm"},
                   {"model.name=caf\xE9", "UTF-8"}});
}

TEST_CASE("an unknown key is refused with the nearest one of any section") {
  check_overrides({{"training.seqlen=8", "did you mean training.seq_len?"},
                   {"training.tp=2", "did you mean layout.tp?"},
                   {"model.hidden_size=8", "did you mean model.hidden?"},
                   {"model.intermediate_size=8", "did you mean model.ffn_hidden?"},
                   {"cluster.gpu.nvlink_domian=8", "did you mean cluster.gpu.nvlink_domain?"},
                   {"layuot.tp=2", "did you mean layout?"},
                   {"lora.rnak=8", "did you mean training.lora.rank?"},
                   {"warmup=100", "unknown key warmup; docs/job-file.md lists the keys"},
                   {"training.learning_rate=1", "docs/job-file.md lists the keys"},
                   {"cluster.partition=a", "cluster takes gpus, gpus_per_node"}});
}

TEST_CASE("a malformed override is refused") {
  check_overrides({{"layout.tp", "section.key=value"},
                   {"layout..tp=2", "section.key=value"},
                   {"cluster.gpus.count=2", "is not a map"},
                   {"layout.tp=[2, 4", "layout.tp"}});
}

TEST_CASE("serving beside training, and a newer format, are refused as such") {
  check_lines({{"serving: {engine: vllm}", ":4: the job has both training and serving"},
               {"format: 2\nfuture_key: 1", ":4: format = 2 is newer"}});
}

TEST_CASE("a key given twice is refused, in any spelling") {
  check_lines({{"model: gpt2", ":4: the key model is given twice, first at <job>:1"},
               {"layout:\n  micro_batch: 1\n  Micro-Batch: 2", ":6: the key micro_batch"}});
}

TEST_CASE("broken YAML is refused with its cause") {
  check_lines({{"layout:\n\ttp: 2", "line 5 is indented with a tab"},
               {"layout:\n  order: \"tp-dp\n  tp: 2\n", "quotes"},
               {"layout: {tp:2}", "a space after the colon"},
               {"layout: !include other.yaml", "!include"},
               {"---\nmodel: gpt2", "second YAML document"}});
  CHECK(contains(refusal_of("My job\n" + small_job()), "start a title or a comment with #"));
  CHECK(contains(refusal_of("# nothing\n"), "empty"));
  CHECK(contains(refusal_of(","), "stray comma"));
}

TEST_CASE("a document cannot grow without bound") {
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 25; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  std::string long_list = "1";
  for (int i = 2; i < 300; ++i) long_list += ", " + std::to_string(i);
  check_lines({{bomb, "aliases expanded"},
               {"layout: &self [*self]", "inside the value that it names"},
               {"layout: " + std::string(20'000, '['), "nested more than 32"},
               {"layout: {dp: [" + long_list + "]}", "at most 256"},
               {std::string(200'000, '#'), "longer than the limit"}});
}

TEST_CASE("what is not a job file is refused by name") {
  TemporaryFolder folder;
  std::string binary;
  for (int i = 0; i < 4096; ++i) binary += static_cast<char>(i * 37 % 256);
  for (const std::string& file :
       {folder.path().string(), (folder.path() / "absent.yaml").string(),
        folder.write("weights.bin", binary), folder.write("long.yaml", std::string(200'000, '#')),
        folder.write("config.json", R"({"model_type": "llama"})")}) {
    CHECK(error_of([&] { load_job(file); }).starts_with(file + ':'));
  }
}

}  // namespace autotune
