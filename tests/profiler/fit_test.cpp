#include "profiler/fit/fit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "autotune/autotune.h"
#include "model/hardware/kernel_time.h"
#include "model/state/offload.h"
#include "profiler/fixtures.h"
#include "profiler/measure/plan.h"
#include "profiler/measure/tensors.h"
#include "src/store/evidence.h"
#include "src/store/hardware_file.h"
#include "src/store/problem.h"
#include "src/store/profile_file.h"
#include "src/text/files.h"
#include "src/text/save.h"
#include "testing.h"

namespace autotune {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJob =
    "{model: llama3-8b, cluster: {gpu: h100, gpus: 32}, training: {seq_len: 4096, global_batch: "
    "64}}";

class Folder {
 public:
  Folder() { fs::create_directories(path); }
  ~Folder() { fs::remove_all(path); }

  [[nodiscard]] fs::path write(const std::string& name, const std::string& text) const {
    std::ofstream(path / name) << text;
    return path / name;
  }

  // The job, with the profile that `fit` makes of this folder.
  [[nodiscard]] Job fitted_job(std::vector<std::string> overrides = {}) const {
    const Gathered all = gather_evidence({path}, std::nullopt);
    const Profile profile =
        fit_profile(all.evidence, all.gpu, all.precision, built_in_calibration(all.gpu));
    overrides.push_back("cluster.profile=" + write("profile.yaml", profile_text(profile)).string());
    return parse_job(kJob, overrides);
  }

  const fs::path path = fs::temp_directory_path() / fmt::format("autotune-fit-{}", getpid());
};

// A device whose GEMMs take 5 us and run at 400 TFLOP/s, and whose memory moves 2 TB/s.
HardwareRun simple_run() {
  const Problem problem = problem_of(parse_job(kJob));
  HardwareRun run{
      .gpu = device_as_built(problem.cluster),
      .device = {"NVIDIA H100 80GB HBM3", 132, 70'000'000'000, 1'500'000'000, {{"cuda", "13.0"}}},
      .findings = {"The GPU of \"rank\" 3 is slow."}};
  for (const Task& task : plan_tasks(problem, {})) {
    const auto* gemm = std::get_if<GemmTask>(&task);
    Measurement& measurement = run.measurements.emplace_back(Measurement{task});
    Seconds time = 5e-6 + traffic_bytes(task) / 2e12;
    if (gemm != nullptr) time = 5e-6 + gemm->shape.flops() / 400e12;
    if (gemm != nullptr && gemm->shape.precision == Precision::fp32) time *= 100;
    measurement.time = {time, time, time, time};
    if (std::holds_alternative<AttentionTask>(task)) measurement = {task, Outcome::out_of_memory};
  }
  return run;
}

TEST_CASE("a profile replaces what was measured, keeps the rest, and says which is which") {
  const Folder folder;
  save(folder.path / "hardware.yaml", hardware_text(simple_run()));
  const Job job = folder.fitted_job();
  const Problem fitted = problem_of(job);
  const Calibration& curves = fitted.calibration;
  const Device& gpu = fitted.cluster.gpu;
  CHECK(gemm_time({6144, 5120, 7168}, gpu, curves) / curves.run.sustained_clock ==
        Approx(5e-6 + 2.0 * 6144 * 5120 * 7168 / 400e12).epsilon(0.03));
  CHECK(stream_time(1e9, 1, gpu, curves) == Approx(505e-6).epsilon(0.02));
  CHECK(curves.outside.context_bytes == 1.5e9);

  const Estimate result = estimate(job);
  CHECK(result.capacity_bytes == 70'000'000'000);
  const auto attention_s = [&gpu](const Calibration& with) {
    return attention_time({1, 8192, 32, 8, 128, 128}, true, Attention::cudnn, gpu, with) /
           with.run.sustained_clock;
  };
  CHECK(attention_s(curves) == Approx(attention_s(built_in_calibration(gpu))).epsilon(0.02));
  CHECK(curves.run.operator_host_s == built_in_calibration(gpu).run.operator_host_s);
  CHECK(any_has(result.notes, "profile: GEMMs, memory-bound kernels, capacity"));
  CHECK(any_has(result.notes, "Defaults: attention, NCCL's buffers"));
  CHECK(any_has(result.notes, "The GPU of \"rank\" 3 is slow."));

  CHECK(any_has(estimate(folder.fitted_job({"training.precision=fp32"})).notes, "Defaults: GEMMs"));
  CHECK(contains(error_of([&] { estimate(folder.fitted_job({"cluster.gpu=h200"})); }),
                 "was measured on h100-sxm-80gb, and cluster.gpu is h200-sxm-141gb"));
}

TEST_CASE("a slow memory-bound kernel slows its own share of the step, and no other") {
  const auto times_with_slow = [](std::optional<StreamKernel> slow) {
    HardwareRun run = simple_run();
    for (Measurement& each : run.measurements) {
      const auto* stream = std::get_if<StreamTask>(&each.task);
      if (stream == nullptr || stream->kernel != slow) continue;
      const Seconds time = 5e-6 + traffic_bytes(each.task) / 0.5e12;
      each.time = {time, time, time, time};
    }
    const Folder folder;
    save(folder.path / "hardware.yaml", hardware_text(run));
    const Job job = folder.fitted_job({"layout.tp=2", "layout.zero_stage=0"});
    const Problem fitted = problem_of(job);
    CHECK(stream_time(1e9, 1, fitted.cluster.gpu, fitted.calibration, slow) ==
          Approx(slow ? 2005e-6 : 505e-6).epsilon(0.05));
    return estimate(job).time;
  };
  const auto even = times_with_slow({});
  const auto adam = times_with_slow(StreamKernel::adam);
  // Unsharded, Adam moves most of the optimizer's bytes, and now at a quarter of the rate.
  CHECK(adam.optimizer > 2.5 * even.optimizer);
  CHECK(adam.elementwise == Approx(even.elementwise).epsilon(0.05));
  const auto activation = times_with_slow(StreamKernel::activation_backward);
  CHECK(activation.elementwise > 1.3 * even.elementwise);
  CHECK(activation.optimizer == Approx(even.optimizer).epsilon(0.05));
}

TEST_CASE("a slower network in the profile moves the best plan from dp to pp") {
  const Folder folder;
  const auto best = [&folder](double bus_gb_s) {
    save(folder.path / "nccl.txt", all_reduce_log(4, 8, bus_gb_s));
    return search(folder.fitted_job(), {.top = 1, .advise = false}).plans.at(0);
  };
  const Estimate fast = best(380);
  const Estimate slow = best(3);
  CHECK(slow.layout.dp < fast.layout.dp);
  CHECK(slow.layout.pp > fast.layout.pp);
  CHECK(slow.step_s > fast.step_s);
}

TEST_CASE("a measured link is the same whatever the job claims, and slows untimed collectives") {
  const Folder folder;
  save(folder.path / "nccl.txt", all_reduce_log(2, 8, 20));
  const Problem problem = problem_of(folder.fitted_job({"cluster.node_network_gbit=100"}));
  const auto bus_gb_s = [&problem](Collective collective, double factor) {
    return factor * 15 / 16 /
           call_time(CollectiveCall{collective, 1e9, {16, 8}}, problem.cluster,
                     problem.calibration);
  };
  CHECK(bus_gb_s(Collective::all_reduce, 2) == Approx(20).epsilon(0.05));
  CHECK(bus_gb_s(Collective::all_gather, 1) == Approx(20).epsilon(0.5));
}

double bus_rate(const Job& job, Collective collective) {
  const Problem problem = problem_of(job);
  const double factor = (collective == Collective::all_reduce ? 2.0 : 1.0) * 15 / 16;
  return factor /
         call_time(CollectiveCall{collective, 1e9, {16, 8}}, problem.cluster, problem.calibration);
}

TEST_CASE("small messages give the latency, and leave the network's rate as each job states it") {
  const Folder folder;
  save(folder.path / "nccl.txt", all_reduce_log(2, 8, 12, 1 << 21));
  for (const char* network : {"node_network_gbit=200", "node_network_gbit=1600"}) {
    const Job job = folder.fitted_job({network});
    for (const Collective each : {Collective::all_reduce, Collective::all_gather})
      CHECK(bus_rate(job, each) == Approx(bus_rate(parse_job(kJob, {network}), each)).epsilon(0.1));
    CHECK(any_has(estimate(job).notes, "the network's latency. Defaults"));
  }
  const Problem fitted = problem_of(folder.fitted_job({"node_network_gbit=100"}));
  CHECK(call_time(CollectiveCall{Collective::all_reduce, 1 << 16, {16, 8}}, fitted.cluster,
                  fitted.calibration) == Approx(30e-6 + 65536 * 1.875 / 12e9).epsilon(0.25));
  // The largest reached 10 GB/s, so the network cannot be slower than that.
  CHECK(bus_rate(folder.fitted_job({"node_network_gbit=10"}), Collective::all_reduce) ==
        Approx(10).epsilon(0.15));
}

TEST_CASE("one GPU of each node does not show that the other seven have NICs as fast") {
  const Folder folder;
  save(folder.path / "nccl.txt", all_reduce_log(2, 1, 7.5));
  const auto gbit = [&folder](const char* stated) {
    return problem_of(folder.fitted_job({stated})).cluster.node_network_gbit;
  };
  CHECK(gbit("node_network_gbit=200") == 200);
  CHECK(gbit("node_network_gbit=3200") < 1000);
  CHECK(gbit("node_network_gbit=10") >= 7.5 * 8);
}

TEST_CASE("GEMMs that are all launch time say nothing of large ones") {
  HardwareRun run = simple_run();
  run.measurements.clear();
  for (const double side : {16, 32, 64})
    run.measurements.push_back({GemmTask{{side, side, side}}, Outcome::timed, {side * 1e-6}});
  const Profile profile =
      fit_profile({.runs = {run}}, run.gpu, Precision::bf16, built_in_calibration(run.gpu));
  CHECK(profile.curves.empty());
  CHECK_FALSE(profile.constants.contains("gemm.efficiency"));
}

TEST_CASE("a figure that the profile replaces is neither swept nor compared") {
  const Folder folder;
  save(folder.path / "nccl.txt", all_reduce_log(2, 8, 20));
  save(folder.path / "hardware.yaml", hardware_text(simple_run()));
  const std::string profile = "profile=" + folder.fitted_job().cluster.profile;
  const JobVariants job = [&profile](std::vector<std::string> changes) {
    changes.insert(changes.end(), {profile, "tp=8", "pp=1", "cp=1", "micro_batch=1"});
    return parse_job(kJob, changes);
  };
  for (const char* axis : {"node_network_gbit=100,3200", "cluster.gpu.nic_gbit=100,400",
                           "cluster.gpu.memory=40GiB,80GiB"})
    CHECK(contains(error_of([&] { sweep(job, {.over = {axis}}); }), "cannot be varied"));
  CHECK(contains(error_of([&] { compare(job({}), job({"node_network_gbit=100"})); }),
                 "cannot be varied"));
  const SweepResult free = sweep(job, {.over = {"cluster.gpu.scale_up_gb_s=100,450"}});
  CHECK(free.points.at(0).best.value().step_s > free.points.at(1).best.value().step_s);
}

TEST_CASE("a slow link to the host slows offload, and a fast one does not speed it up") {
  const auto seconds_for_12_gb = [](std::map<std::string, double> measured) {
    Problem problem = problem_of(parse_job(kJob));
    apply_profile({.gpu = problem.cluster.gpu, .host = std::move(measured)}, false, problem);
    return host_link_time(12e9, problem.cluster);
  };
  CHECK(seconds_for_12_gb({{"to_device_gb_s", 12}, {"to_host_gb_s", 6}}) == Approx(2));
  CHECK(seconds_for_12_gb({{"to_device_gb_s", 500}}) == seconds_for_12_gb({}));
}

TEST_CASE("a topology sets the node's links, and its NICs unless the job states a network") {
  const auto cluster = [](bool stated) {
    Problem problem = problem_of(parse_job(kJob));
    const Evidence evidence{.node = NodeLinks{8, 2, 12, 2}};
    apply_profile(fit_profile(evidence, problem.cluster.gpu, Precision::bf16, {}), stated, problem);
    return problem.cluster;
  };
  CHECK(cluster(false).gpu.scale_up_gb_s == 300);
  CHECK(cluster(false).nvlink_domain == 2);
  CHECK(cluster(false).node_network_gbit == 2 * 400);
  CHECK(cluster(true).node_network_gbit == 8 * 400);
}

TEST_CASE("another tool's sums move the curves, and leave the allowance for sustained clocks") {
  Evidence evidence;
  for (const double m : {2048, 4096, 16384}) {
    evidence.sums.push_back({{{GemmShape{m, 8192, 8192}, 3}}, 3 * 2 * m * 8192 * 8192 / 500e12});
  }
  Problem problem = problem_of(parse_job(kJob));
  const double allowance = problem.calibration.run.sustained_clock;
  const Device gpu = problem.cluster.gpu;
  apply_profile(fit_profile(evidence, gpu, Precision::bf16, problem.calibration), false, problem);
  CHECK(gemm_time({8192, 8192, 8192}, gpu, problem.calibration) ==
        Approx(2.0 * 8192 * 8192 * 8192 / 500e12).epsilon(0.03));
  CHECK(problem.calibration.run.sustained_clock == allowance);
}

TEST_CASE("only shapes that were not fitted count as held out") {
  const Evidence fitted{.runs = {simple_run()}};
  Evidence other = fitted;
  const Seconds twice = 2 * (5e-6 + 2.0 * 6144 * 5120 * 7168 / 400e12);
  other.runs[0].measurements.push_back({GemmTask{{6144, 5120, 7168}}, Outcome::timed, {twice}});
  const Profile profile = fit_profile(fitted, fitted.runs[0].gpu, Precision::bf16, {});
  const std::vector<CurveFit> errors = judge_held_out(profile, {}, fitted, other);
  REQUIRE(errors.size() == 1);
  CHECK(errors[0].timings == 1);
  CHECK(errors[0].median_error == Approx(0.5).margin(0.02));
}

TEST_CASE("measurements survive their file, and a cut, foreign or edited one names its line") {
  HardwareRun run = simple_run();
  run.measurements.push_back(
      {CollectiveTask{Collective::send, 1L << 33, {16, 8}}, Outcome::timed, {1, 2, 3, 4, 5}});
  const std::string text = hardware_text(run);
  const HardwareRun back = parse_hardware(text, "h");
  CHECK(std::equal(run.measurements.begin(), run.measurements.end(), back.measurements.begin(),
                   back.measurements.end(), [](const Measurement& a, const Measurement& b) {
                     return a.task == b.task && a.outcome == b.outcome &&
                            a.time.median_s == Approx(b.time.median_s).epsilon(1e-4);
                   }));
  CHECK(back.gpu == run.gpu);
  CHECK(back.device.software == run.device.software);

  const auto refusal = [](const std::string& bad) {
    return error_of([&] { parse_hardware(bad, "h"); });
  };
  const std::size_t row = text.find("median_s");
  const auto line = 1 + std::count(text.begin(), text.begin() + static_cast<int>(row), '\n');
  CHECK(contains(refusal(text.substr(0, row)), fmt::format("h:{}: the file is cut", line)));
  CHECK(contains(refusal(std::string(text).insert(row + 10, "-")), fmt::format("h:{}: ", line)));
  CHECK(contains(refusal("format: 2" + text.substr(9)), "h:1: format = 2 is newer"));
  CHECK(contains(error_of([&] { parse_profile(text, "h"); }),
                 "h:1: this is not a file that `autotune fit`"));
}

TEST_CASE("files of two GPUs, and files of no known kind, are not fitted") {
  const Folder folder;
  HardwareRun run = simple_run();
  run.gpu = find_device("h200");
  const fs::path h200 = folder.write("h200.yaml", hardware_text(run));
  const fs::path h100 = folder.write("h100.txt", all_reduce_log(1, 8, 400));
  const fs::path notes = folder.write("notes.txt", "Ran on Tuesday.\n");
  CHECK(contains(error_of([&] {
                   gather_evidence({h200, h100}, {});
                 }),
                 "h100.txt:1: this was measured"));
  CHECK(contains(error_of([&] { gather_evidence({notes}, {}); }), "notes.txt:1: `fit` reads only"));
  fs::remove(h200);
  CHECK(contains(gather_evidence({folder.path}, {}).warnings.at(0), "notes.txt is passed over"));
}

TEST_CASE("an earlier profile is never lost") {
  const Folder folder;
  const fs::path file = folder.path / "new" / "profile.yaml";
  for (const char* text : {"first", "second", "second", "third"}) save(file, text);
  CHECK(read_text_file(file) == "third");
  CHECK(read_text_file(file.string() + ".1.bak") == "first");
  CHECK(read_text_file(file.string() + ".2.bak") == "second");
  CHECK(std::distance(fs::directory_iterator(file.parent_path()), {}) == 3);
  CHECK(contains(error_of([&] { save(file / "below", ""); }), "cannot be written"));
}

}  // namespace
}  // namespace autotune
