#include "autotune/autotune.h"
#include "profiler/fixtures.h"
#include "profiler/measure/aiob.h"
#include "profiler/readers/layer_times.h"
#include "profiler/readers/nccl_tests.h"
#include "profiler/readers/topology.h"
#include "src/store/problem.h"
#include "testing.h"

namespace autotune {
namespace {

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

NcclTests tests_in(const std::string& text, const char* file = "log") {
  return read_nccl_tests(Pasted(text, file));
}

// Four ranks on two hosts, and then the row.
std::string with_ranks(const std::string& row) {
  const std::string log = all_reduce_log(2, 2, 100);
  return log.substr(0, log.find("# size")) + row + '\n';
}

Collective collective_in(const std::string& text, const char* file = "log") {
  return std::get<CollectiveTask>(tests_in(text, file).measurements.at(0).task).collective;
}

TEST_CASE("nccl-tests output reads the same under launchers' prefixes, quoted, and from Windows") {
  const std::string log = all_reduce_log(2, 4, 100);
  for (const std::string& text :
       {log, replaced(log, "\n", "\r\n"), replaced(log, "\n", "\n[1,0]<stdout>:"),
        replaced(log, "\n", "\n 0: "), replaced(log, "\n", "\n> "), replaced(log, " ", "\xC2\xA0"),
        replaced(log, "\n", "\nn0:7:7 [0] NCCL INFO Connected all rings\n"),
        "\xEF\xBB\xBF$ mpirun ./all_reduce_perf -b 64K\n```\n" + log + "```"}) {
    const NcclTests tests = tests_in(text);
    CHECK(tests.device == "NVIDIA H100 80GB HBM3");
    REQUIRE(tests.measurements.size() == 9);
    CHECK(tests.measurements[8].task ==
          Task(CollectiveTask{Collective::all_reduce, 1L << 32, {8, 4}}));
    CHECK(tests.measurements[8].time.median_s == Approx(30e-6 + 4.294967296 * 1.75 / 100));
  }
}

TEST_CASE("a test without its name is known by its columns") {
  const auto row = [](const char* start, const char* busbw, const char* wrong,
                      const char* in_place) {
    return with_ranks(fmt::format("4000000 {0} 100.0 40.00 {1} {2} 100.0 40.00 {1} {3}", start,
                                  busbw, wrong, in_place));
  };
  CHECK(collective_in(row("1000000 float sum", "60.00", "N/A", "N/A")) == Collective::all_reduce);
  CHECK(collective_in(row("1000000 float sum -1", "40.00", "0", "N/A")) == Collective::send);
  CHECK(collective_in(row("250000 float sum -1", "30.00", "0", "0")) == Collective::reduce_scatter);
  CHECK(collective_in(row("500000 half none -1", "30.00", "0", "0")) == Collective::all_gather);
  CHECK(collective_in(row("250000 float none -1", "30.00", "0", "N/A")) == Collective::all_to_all);
  CHECK(collective_in(row("1000000 float none 0", "40.00", "0", "0")) == Collective::broadcast);
  CHECK(tests_in(row("1000000 float sum 0", "40.00", "0", "0")).skipped.size() == 1);

  const std::string unchecked = row("250000 float none -1", "30.00", "N/A", "N/A");
  CHECK(contains(error_of([&] { tests_in(unchecked); }), "log:8: these rows may be all-gather or"));
  CHECK(collective_in(unchecked, "runs/alltoall.txt") == Collective::all_to_all);
  CHECK(collective_in("all_gather_perf -c 0\n" + unchecked) == Collective::all_gather);
}

TEST_CASE("nccl-tests output that is cut, abridged or wrong is refused with its line") {
  const auto refusal = [](const std::string& text) { return error_of([&] { tests_in(text); }); };
  const std::string start = "4000000 1000000 float sum -1 100.0 ";
  CHECK(contains(refusal(with_ranks(start + "40.")), "log:8: this row is cut"));
  CHECK(
      contains(refusal(with_ranks(start + "40.00 60.00 12 100.0 40.00 60.00 0")), "wrong values"));
  CHECK(contains(refusal(with_ranks(start + "4.00 6.00 0 100.0 4.00 6.00 0")), "log:8: algbw"));
  CHECK(
      contains(refusal(with_ranks(start + "40.00 75.00 0 100.0 40.00 75.00 0")), "4 ranks listed"));
  CHECK(contains(refusal(replaced(all_reduce_log(2, 2, 9), "Rank  1", "...")), "log:9: the list"));
  CHECK(contains(refusal(with_ranks("")), "no row of times"));
}

NodeLinks node_in(const std::string& text) { return read_topology(Pasted(text, "topo")); }

std::string four_gpus(const char* near, const char* far) {
  return fmt::format(
      "\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
      "GPU0\t X \t{0}\t{1}\t{1}\tPIX\t0-7,16-23\t0\t\tN/A\n"
      "GPU1\t{0}\t X \t{1}\t{1}\tPIX\t0-7,16-23\t0\t\tN/A\n"
      "GPU2\t{1}\t{1}\t X \t{0}\tSYS\t8-15\t1\t\tN/A\n"
      "GPU3\t{1}\t{1}\t{0}\t X \tSYS\t8-15\t1\t\tN/A\n"
      "NIC0\tPIX\tPIX\tSYS\tSYS\t X \n\nLegend:\n\n  X    = Self\n",
      near, far);
}

TEST_CASE("a topology gives each GPU's NVLinks, behind a switch, in a mesh or over a bridge") {
  CHECK(node_in(four_gpus("NV18", "NV18")) == NodeLinks{4, 4, 18, 1});
  CHECK(node_in(four_gpus("NV4", "NV4")) == NodeLinks{4, 4, 12, 1});
  CHECK(node_in(four_gpus("NV12", "SYS")) == NodeLinks{4, 2, 12, 1});
  CHECK(node_in(four_gpus("PIX", "SYS")) == NodeLinks{4, 1, 0, 1});
  CHECK(scale_up_gb_s({8, 8, 18, 8}, Architecture::hopper) == find_device("h100").scale_up_gb_s);
  CHECK(scale_up_gb_s({8, 8, 8, 8}, Architecture::ampere) == find_device("a800").scale_up_gb_s);
}

TEST_CASE("a topology reads the same with spaces, in Markdown and without its escape bytes") {
  const std::string text = four_gpus("NV18", "NV18");
  for (const std::string& pasted : {replaced(text, "\t", "   "), replaced(text, "\t", " | "),
                                    replaced(text, "\x1b", ""), replaced(text, "NIC0", "mlx5_0"),
                                    "$ nvidia-smi topo -m\r\n" + replaced(text, "\n", "\r\n")}) {
    CHECK(node_in(pasted) == NodeLinks{4, 4, 18, 1});
  }
  CHECK(contains(error_of([&] { node_in(text.substr(0, text.find("\nGPU3"))); }), "row of GPU3"));
  CHECK(contains(error_of([&] { node_in(replaced(text, "GPU2\tNV18", "GPU2\tNV6")); }), "topo:4:"));
}

Problem llama2() {
  return problem_of(
      parse_job("{model: llama2-7b, cluster: {gpu: a100, gpus: 8}, training: {seq_len: 2048, "
                "global_batch: 8}}"));
}

double gemm_flops(const TimedSum& sum) {
  double flops = 0;
  for (const auto& [call, count] : sum.calls) {
    if (const auto* gemm = std::get_if<GemmShape>(&call)) flops += count * gemm->flops();
  }
  return flops;
}

TEST_CASE("an AIOB section is the mean time, in microseconds, of the job's operator") {
  const std::string text =
      "train_iter:10\nEmb:\n  time_gpu_max: 9\n  time_gpu_min: 7\n  time_gpu_avg: 8\n"
      "mlp_linear_2:\n    time_gpu_max: 500\n    time_gpu_min: 390\n    time_gpu_avg: 400.5\n";
  const auto read = [](const std::string& typed, int tp) {
    return read_aiob(Pasted(typed, "aiob"), llama2(), {.tp = tp});
  };
  const std::vector<TimedSum> sums = read(text, 2);
  REQUIRE(sums.size() == 1);
  CHECK(sums[0].time_s == Approx(400.5e-6));
  CHECK(gemm_flops(sums[0]) == 2.0 * 2048 * 4096 * 11008 / 2);
  CHECK(contains(error_of([&] { read(text, 1); }), "aiob:6: 400.5 us is less than"));
  CHECK(contains(error_of([&] { read(text.substr(0, text.size() - 4), 2); }),
                 "aiob:6: mlp_linear_2"));
  CHECK(contains(error_of([&] { read(replaced(text, "400.5", "400,5"), 2); }), "aiob:9:"));
}

TEST_CASE("an AIOB file that we write has AICB's sections, in its order") {
  const std::vector<AiobSection> sections = aiob_sections(llama2(), {}, 7e9);
  std::string order;
  std::vector<Measurement> measurements;
  for (const AiobSection& section : sections) {
    order += section.name + ' ';
    measurements.push_back({section.tasks.at(0), Outcome::timed, {0, 2e-3, 1e-3, 3e-3}});
  }
  CHECK(order ==
        "Emb layernorm atten_qkv atten_flash atten_linear layernorm2 mlp_linear_1 mlp_gelu "
        "mlp_linear_2 layernorm_post logit_time param_time ");
  CHECK(contains(aiob_text(sections, measurements),
                 "\natten_qkv:\n    time_gpu_max: 3000.00\n    time_gpu_min: 1000.00\n"
                 "    time_gpu_avg: 2000.00\n"));
  measurements[2].outcome = Outcome::out_of_memory;
  CHECK(contains(error_of([&] { aiob_text(sections, measurements); }), "section atten_qkv"));
}

TEST_CASE("a layer table gives its blocks' passes, as CSV, from a spreadsheet or from pandas") {
  const std::string csv =
      "layer_name,op_name,bs,seq_len,time_ns\nhead,fwd,4,2048,9000000\nblock_0,fwd,1,16,400000\n"
      "block_0,fwd,4,2048,16000000\nblock_0,bwd,4,2048,3.3e7\nblock_0,opt,4,2048,5000000\n";
  const auto read = [](const std::string& text) {
    const Problem problem = llama2();
    return read_layer_table(Pasted(text, "table"),
                            {problem.model, problem.cluster, problem.training}, problem.calibration,
                            1)
        .sums;
  };
  const double weights = 4.0 * 4096 * 4096 + 3.0 * 4096 * 11008;
  for (const std::string& text :
       {csv, replaced(csv, ",", ";"), replaced(csv, ",", "\t"),
        "My run\n" + replaced(csv, ",", "\",\""), "," + replaced(csv, "\nb", "\n7,b")}) {
    const std::vector<TimedSum> sums = read(text);
    REQUIRE(sums.size() == 2);
    CHECK(gemm_flops(sums[0]) == 2 * 8192 * weights);
    CHECK(gemm_flops(sums[1]) == 4 * 8192 * weights);
    CHECK(sums[1].time_s == Approx(0.033));
  }
  CHECK(contains(error_of([&] { read(replaced(csv, "3.3e7", "33,000")); }), "table:5: the header"));
  CHECK(contains(error_of([&] { read(replaced(csv, "bwd", "back")); }), "table:5: op_name"));
  CHECK(contains(error_of([&] { read(replaced(csv, "time_ns", "ms")); }), "table:1: the column"));
}

}  // namespace
}  // namespace autotune
