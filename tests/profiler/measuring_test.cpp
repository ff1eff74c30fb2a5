#include <algorithm>
#include <cmath>

#include "autotune/autotune.h"
#include "profiler/cpu/backend.h"
#include "profiler/measure/kernel_sweep.h"
#include "profiler/measure/plan.h"
#include "profiler/measure/sampler.h"
#include "profiler/measure/self_check.h"
#include "profiler/measure/tensors.h"
#include "src/store/problem.h"
#include "testing.h"

namespace autotune {
namespace {

Problem job_of(const std::string& model, int seq_len) {
  return problem_of(parse_job("{model: " + model + ", cluster: {gpu: h100, gpus: 64}, training: " +
                              "{global_batch: 64, seq_len: " + std::to_string(seq_len) + "}}"));
}

bool has(const std::vector<Task>& tasks, const Task& task) {
  return std::count(tasks.begin(), tasks.end(), task) == 1;
}

TEST_CASE("the median and the spread ignore one wild sample") {
  const Statistics result = summarize({5, 2, 1000, 3, 4});
  CHECK(result.median_s == 4);
  CHECK(result.spread == (5.0 - 3) / 4);
  CHECK(result.max_s == 1000);
}

TEST_CASE("samples leave out the first calls, and the time before the clocks drop") {
  Seconds clock = 0;
  const Stopwatch throttling = [&clock](int calls) {
    const Seconds time = clock == 0 ? 0.5 : calls * (clock < 0.8 ? 1e-3 : 1.25e-3);
    clock += time;
    return time;
  };
  CHECK(sample(throttling, 1).min_s == Approx(1.25e-3));
  CHECK(clock == Approx(1.5).margin(0.1));
}

TEST_CASE("the warm-up lasts as long as the rate drifts, but not for ever") {
  const auto duration = [](Seconds drift_s) {
    Seconds clock = 0;
    reach_sustained_clocks(
        [&](int calls) {
          const Seconds time = calls * 1e-3 * std::pow(1.05, std::min(clock, drift_s));
          clock += time;
          return time;
        },
        5);
    return clock;
  };
  CHECK(duration(0) == Approx(5).margin(0.6));
  CHECK(duration(9) == Approx(11).margin(1.5));
  CHECK(duration(1000) < 25);
}

TEST_CASE("tensors rotate until they are several times the cache") {
  const Task small = StreamTask{StreamKernel::lookup, 1024, 1024};  // 4 MiB
  CHECK(rotation(small, 50 * kMiB) * 4 >= 2 * 50);
  CHECK(rotation(small, 1 * kMiB) == 1);
}

TEST_CASE("the plan holds Llama 3 70B's baseline layers and its best plan's, each task once") {
  const std::vector<Layout> plans{{.tp = 2, .micro_batch = 3}};
  const std::vector<Task> tasks = plan_tasks(job_of("llama3-70b", 8192), plans);
  CHECK(has(tasks, GemmTask{{4096, 2 * 28672.0 / 4, 8192}}));
  CHECK(has(tasks, GemmTask{{4096, 8192, (64 + 16) * 128.0 / 8}, GemmPass::input_gradient}));
  CHECK(has(tasks, GemmTask{{8192, 28672.0 / 4, 8192, 1, Precision::bf16, true},
                            GemmPass::weight_gradient}));
  CHECK(has(tasks, AttentionTask{{1, 8192, 16, 2, 128, 128}, true}));
  CHECK(has(tasks, AttentionTask{{3, 8192, 32, 4, 128, 128}, false}));
  CHECK(has(tasks, StreamTask{StreamKernel::norm, 4096 / 8, 8192}));
  for (const Precision precision : {Precision::fp16, Precision::fp8, Precision::fp32}) {
    CHECK(has(tasks, GemmTask{{4096, 8192, 28672.0 / 4, 1, precision}}));
  }
}

TEST_CASE("a baseline of experts groups 16 of them, and one of 12 heads stops at tp 4") {
  CHECK(has(plan_tasks(job_of("mixtral-8x7b", 4096), {}),
            GemmTask{{4096.0 * 2 / 16, 4096, 14336.0 / 4, 16}}));
  const std::vector<Task> gpt2 = plan_tasks(job_of("gpt2", 1024), {});
  CHECK(has(gpt2, AttentionTask{{1, 1024, 3, 3, 64, 64}}));
  CHECK_FALSE(has(gpt2, AttentionTask{{1, 1024, 1.5, 2, 64, 64}}));
}

TEST_CASE("a task that is too large or too long is recorded as such, and the run goes on") {
  const auto backend = cpu::open_backend(64 * kMiB);
  const std::vector<Task> tasks{StreamTask{StreamKernel::norm, 1 << 16, 1024},
                                GemmTask{{1e6, 1e6, 1e6}}, GemmTask{{16, 16, 16}}};
  const auto results = sweep_kernels(*backend, job_of("gpt2", 1024), tasks, 3600,
                                     [](const Measurement&, const std::string&, double) {});
  REQUIRE(results.size() == 3);
  CHECK(results[0].outcome == Outcome::out_of_memory);
  CHECK(results[1].outcome == Outcome::out_of_time);
  CHECK(results[2].outcome == Outcome::timed);
}

// Another program halves its rate, except while the third and the sixth task are timed.
class SharedBackend : public Backend {
 public:
  DeviceReport report() override { return {}; }
  [[nodiscard]] Pace pace() const override {
    return {.task_s = 1e-3, .rounds = 3, .rounds_s = 3600};
  }
  std::unique_ptr<Communicator> connect(Rendezvous&, const std::vector<int>&) override {
    return {};
  }
  std::unique_ptr<Workload> prepare(const Task& /*task*/) override {
    return std::make_unique<Steady>(++prepared_ % 3 == 0 ? 1e-5 : 2e-5);
  }

 private:
  struct Steady : Workload {
    explicit Steady(Seconds each_s) : call_s(each_s) {}
    Seconds time(int calls) override { return calls * call_s; }
    std::vector<float> read(std::size_t /*tensor*/) override { return {}; }
    Seconds call_s;
  };

  int prepared_ = 0;
};

TEST_CASE("each task keeps its fastest round") {
  SharedBackend backend;
  const std::vector<Task> tasks{GemmTask{{16, 16, 16}}, GemmTask{{32, 16, 16}}};
  double done = 0;
  const auto results = sweep_kernels(
      backend, job_of("gpt2", 1024), tasks, 3600,
      [&done](const Measurement&, const std::string&, double share) { done = share; });
  REQUIRE(results.size() == 2);
  for (const Measurement& each : results) CHECK(each.time.median_s == Approx(1e-5));
  CHECK(done == 1);
}

// Its GEMMs read the wrong layout, its norm writes nothing, and it has nothing else but Adam.
class FaultyBackend : public Backend {
 public:
  DeviceReport report() override { return {}; }
  [[nodiscard]] Pace pace() const override { return {}; }
  std::unique_ptr<Communicator> connect(Rendezvous&, const std::vector<int>&) override {
    return {};
  }

  std::unique_ptr<Workload> prepare(const Task& task) override {
    if (const auto* gemm = std::get_if<GemmTask>(&task); gemm && gemm->shape.batch > 1) {
      if (!gemm->fp8()) return cpu_->prepare(GemmTask{gemm->shape, GemmPass::input_gradient});
    }
    if (label(task).starts_with("norm ")) return std::make_unique<Idle>(cpu_->prepare(task));
    if (label(task).starts_with("adam")) return cpu_->prepare(task);
    throw Unrunnable(Outcome::unsupported, "absent");
  }

 private:
  struct Idle : Workload {
    explicit Idle(std::unique_ptr<Workload> real) : tensors(std::move(real)) {}
    Seconds time(int /*calls*/) override { return 1; }
    std::vector<float> read(std::size_t tensor) override { return tensors->read(tensor); }
    std::unique_ptr<Workload> tensors;
  };

  std::unique_ptr<Backend> cpu_ = cpu::open_backend(kGiB);
};

TEST_CASE("the self-check finds a transposed operand and an unwritten result") {
  FaultyBackend backend;
  int ran = 0;
  for (const Agreement& each : self_check(backend)) {
    if (!each.skipped.empty()) continue;
    ++ran;
    INFO(label(each.task));
    CHECK(each.fails() == !label(each.task).starts_with("adam"));
  }
  CHECK(ran == 5);
}

TEST_CASE("the self-check fails without attention, but not without fp8") {
  FaultyBackend backend;
  int missing = 0;
  for (const Agreement& each : self_check(backend)) {
    const auto* gemm = std::get_if<GemmTask>(&each.task);
    if (gemm != nullptr && gemm->fp8()) CHECK_FALSE(each.fails());
    missing += std::holds_alternative<AttentionTask>(each.task) && each.fails() ? 1 : 0;
  }
  CHECK(missing == 4);  // two plain shapes, forward and backward
}

}  // namespace
}  // namespace autotune
