#pragma once

#include <functional>

#include "profiler/cuda/memory.h"

namespace autotune::cuda {

// What a time is to show.
enum class Queueing {
  ahead,    // the device's pace: it is held until the host has queued every call
  as_made,  // the slower of the host's and the device's
  aligned,  // the same, after one untimed call that brings the ranks into step
};

// Times calls on a stream of its own, between two events.
class Timer {
 public:
  Timer();

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  Seconds time(int calls, Queueing queueing, const std::function<void()>& queue_call);

 private:
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event start_;
  Event stop_;
  PinnedMemory flag_;
};

}  // namespace autotune::cuda
