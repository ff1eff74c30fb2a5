#include "profiler/cuda/backend.h"

#include <fmt/format.h>

#include <array>

#include "profiler/cuda/attention.h"
#include "profiler/cuda/communicator.h"
#include "profiler/cuda/gemm.h"
#include "profiler/cuda/kernels.h"

namespace autotune::cuda {
namespace {

// A GPU meets its power limit within a tenth of a second, and warms up over seconds.
constexpr Pace kPace{.warm_up_s = 5, .task_s = 0.3, .largest_message = std::int64_t{1} << 29U};
constexpr int kOldestArchitecture = 8;

// In the order of StreamKernel.
constexpr std::array kStreamKernels{norm, norm_backward, activation, activation_backward,
                                    adam, lookup};

std::string version_by(cudaError_t (*ask)(int*)) {
  int code = 0;
  check(ask(&code), "read CUDA's version");
  return fmt::format("{}.{}", code / 1000, code % 1000 / 10);
}

int count_devices() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status == cudaSuccess && devices > 0) return devices;
  const std::string driver = version_by(cudaDriverGetVersion);
  std::string why =
      fmt::format("{}; check nvidia-smi and CUDA_VISIBLE_DEVICES", cudaGetErrorString(status));
  if (driver == "0.0") {
    why = "this machine has no NVIDIA driver; run on a GPU node";
  } else if (status == cudaErrorInsufficientDriver) {
    why = fmt::format(
        "the driver is for CUDA {}, and this build for CUDA {}; build with that toolkit", driver,
        CUDART_VERSION / 1000);
  }
  throw Error("", fmt::format("no GPU can be used: {}, or try the chain with --device cpu", why));
}

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const cudaDeviceProp& device) : device_(device) {}

  DeviceReport report() override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "read the device's memory");
    return {.name = device_.name,
            .sms = device_.multiProcessorCount,
            .capacity_bytes = static_cast<Bytes>(total),
            .used_bytes = static_cast<Bytes>(total - free),
            .software = {{"cuda_driver", version_by(cudaDriverGetVersion)},
                         {"cuda", version_by(cudaRuntimeGetVersion)},
                         {"cublas", Gemms::version()},
                         {"cudnn", Attentions::version()},
                         {"nccl", nccl_version()}}};
  }

  [[nodiscard]] Pace pace() const override { return kPace; }

  std::unique_ptr<Workload> prepare(const Task& task) override {
    Buffers buffers(tensors_of(task), rotation(task, device_.l2CacheSize), timer_.stream());
    Launcher launch = launcher(task, buffers);
    const bool of_host = std::holds_alternative<HostTask>(task);
    return std::make_unique<QueuedWorkload>(timer_, of_host ? Queueing::as_made : Queueing::ahead,
                                            std::move(buffers), std::move(launch));
  }

  std::unique_ptr<Communicator> connect(Rendezvous& world, const std::vector<int>& group) override {
    return connect_nccl(world, group, timer_);
  }

 private:
  Launcher launcher(const Task& task, const Buffers& buffers) {
    cudaStream_t stream = timer_.stream();
    if (const auto* gemm = std::get_if<GemmTask>(&task)) return gemms_.launcher(*gemm, stream);
    if (const auto* attention = std::get_if<AttentionTask>(&task)) {
      return attentions_.launcher(*attention, buffers);
    }
    if (const auto* rows = std::get_if<StreamTask>(&task)) {
      return [work = *rows, stream](const Operands& at) {
        const auto kernel = kStreamKernels.at(static_cast<std::size_t>(work.kernel));
        check(kernel({at.data(), work.rows, work.width, stream}), "launch a kernel");
      };
    }
    return host_launcher(std::get<HostTask>(task), stream);
  }

  static Launcher host_launcher(const HostTask& task, cudaStream_t stream) {
    if (task.work == HostWork::launch) {
      return [stream](const Operands& /*none*/) { check(do_nothing(stream), "launch a kernel"); };
    }
    const std::shared_ptr<void> host = allocate_pinned(task.bytes);
    return [task, host, stream](const Operands& at) {
      const bool in = task.work == HostWork::copy_to_device;
      check(cudaMemcpyAsync(in ? at[0] : host.get(), in ? host.get() : at[0], task.bytes,
                            cudaMemcpyDefault, stream),
            "copy between host and device");
    };
  }

  cudaDeviceProp device_;
  Timer timer_;
  Gemms gemms_;
  Attentions attentions_{timer_.stream()};
};

}  // namespace

std::unique_ptr<Backend> open_backend(int local_rank) {
  const int devices = count_devices();
  if (devices > 1 && local_rank >= devices) {
    throw Error("", fmt::format("local rank {} has no GPU: {} are visible; start one rank for each",
                                local_rank, devices));
  }
  const int ordinal = devices == 1 ? 0 : local_rank;
  cudaDeviceProp device{};
  check(cudaGetDeviceProperties(&device, ordinal), "read the GPU's properties");
  if (device.major < kOldestArchitecture) {
    throw Error("", fmt::format("{} is older than Ampere, and cannot be profiled; `autotune fit` "
                                "still reads its nccl-tests output",
                                device.name));
  }
  check(cudaSetDevice(ordinal), "open the GPU");
  return std::make_unique<CudaBackend>(device);
}

}  // namespace autotune::cuda
