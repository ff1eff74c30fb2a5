#pragma once

#include "profiler/cuda/timer.h"

namespace autotune::cuda {

// Queues one call on one set of tensors. It owns whatever else the call needs.
using Launcher = std::function<void(const Operands&)>;

class QueuedWorkload : public Workload {
 public:
  QueuedWorkload(Timer& timer, Queueing queueing, Buffers buffers, Launcher launcher)
      : timer_(timer),
        queueing_(queueing),
        buffers_(std::move(buffers)),
        launcher_(std::move(launcher)) {}

  // The first call may load its kernel, which waits for the device; so it is not held.
  Seconds time(int calls) override {
    const std::vector<Operands>& sets = buffers_.sets();
    return timer_.time(calls, made_ == 0 ? Queueing::as_made : queueing_,
                       [&] { launcher_(sets[made_++ % sets.size()]); });
  }

  std::vector<float> read(std::size_t tensor) override { return buffers_.read(tensor); }

 private:
  Timer& timer_;
  Queueing queueing_;
  Buffers buffers_;
  Launcher launcher_;
  std::size_t made_ = 0;
};

}  // namespace autotune::cuda
