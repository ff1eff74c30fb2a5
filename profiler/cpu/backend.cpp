#include "profiler/cpu/backend.h"

#include <algorithm>
#include <ctime>
#include <limits>
#include <random>

#include "profiler/cpu/communicator.h"
#include "profiler/cpu/kernels.h"
#include "profiler/measure/tensors.h"

namespace autotune::cpu {
namespace {

// Work on a core's other hardware thread can halve its rate, for longer than a task is sampled.
constexpr Pace kPace{
    .warm_up_s = 0.2, .task_s = 0.01, .rounds = 5, .rounds_s = 40, .largest_message = 1 << 21};
constexpr double kCacheBytes = 8 * kMiB;  // one core's usual share
constexpr std::size_t kNoiseValues = 65521;

// The thread's own time, which other programs on the core do not add to.
Seconds thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

class CpuWorkload : public Workload {
 public:
  CpuWorkload(const Task& task, std::vector<Values> sets) : task_(task), sets_(std::move(sets)) {}

  Seconds time(int calls) override {
    const Seconds start = thread_time();
    for (int call = 0; call < calls; ++call) compute(task_, sets_[made_++ % sets_.size()]);
    return thread_time() - start;
  }

  std::vector<float> read(std::size_t tensor) override { return sets_.front().at(tensor); }

 private:
  Task task_;
  std::vector<Values> sets_;
  std::size_t made_ = 0;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(double memory_bytes) : memory_bytes_(memory_bytes), noise_(kNoiseValues) {
    std::normal_distribution<float> normal;
    for (float& value : noise_) value = normal(random_);
  }

  DeviceReport report() override {
    return {.name = "cpu", .sms = 1, .software = {{"eigen", eigen_version()}}};
  }

  [[nodiscard]] Pace pace() const override { return kPace; }

  std::unique_ptr<Workload> prepare(const Task& task) override {
    if (std::holds_alternative<HostTask>(task)) {
      throw Unrunnable(Outcome::unsupported, "a CPU is its own host");
    }
    const std::vector<Tensor> tensors = tensors_of(task);
    std::vector<Values> sets(rotation(task, kCacheBytes));
    double elements = 0;
    for (const Tensor& tensor : tensors) elements += static_cast<double>(tensor.elements);
    if (elements * kFp32Bytes * static_cast<double>(sets.size()) > memory_bytes_) {
      throw Unrunnable(Outcome::out_of_memory, "its tensors exceed the device's memory");
    }
    for (Values& set : sets) {
      for (const Tensor& tensor : tensors) set.push_back(filled(tensor));
    }
    return std::make_unique<CpuWorkload>(task, std::move(sets));
  }

  std::unique_ptr<Communicator> connect(Rendezvous& world, const std::vector<int>& group) override {
    return connect_through(world, group);
  }

 private:
  // Stretches of the noise, since drawing each value would take longer than the kernels do.
  std::vector<float> filled(const Tensor& tensor) {
    std::vector<float> values(tensor.elements, std::numeric_limits<float>::quiet_NaN());
    if (tensor.use == Use::written) return values;
    for (auto next = values.begin(); next != values.end();) {
      const auto from = noise_.begin() + static_cast<std::ptrdiff_t>(random_() % kNoiseValues);
      next = std::copy_n(from, std::min(noise_.end() - from, values.end() - next), next);
    }
    if (tensor.positive) {
      for (float& value : values) value = std::abs(value);
    }
    return values;
  }

  double memory_bytes_;
  std::minstd_rand random_;
  std::vector<float> noise_;
};

}  // namespace

std::unique_ptr<Backend> open_backend(double memory_bytes) {
  return std::make_unique<CpuBackend>(memory_bytes);
}

}  // namespace autotune::cpu
