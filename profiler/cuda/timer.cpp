#include "profiler/cuda/timer.h"

#include "profiler/cuda/kernels.h"

namespace autotune::cuda {

Timer::Timer() : flag_(allocate_pinned(sizeof(int))) {
  stream_ = create<decltype(stream_)>([](cudaStream_t* stream) {
    check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "create a stream");
  });
  const auto new_event = [](cudaEvent_t* event) { check(cudaEventCreate(event), "create events"); };
  start_ = create<Event>(new_event);
  stop_ = create<Event>(new_event);
}

Seconds Timer::time(int calls, Queueing queueing, const std::function<void()>& queue_call) {
  // Under unified addressing the device reads pinned memory through the host's pointer.
  auto* flag = static_cast<volatile int*>(flag_.get());
  *flag = 0;
  if (queueing == Queueing::ahead) check(wait_for_flag(flag, stream()), "hold the stream");
  if (queueing == Queueing::aligned) queue_call();

  check(cudaEventRecord(start_.get(), stream()), "record an event");
  for (int call = 0; call < calls; ++call) queue_call();
  check(cudaEventRecord(stop_.get(), stream()), "record an event");
  *flag = 1;

  check(cudaEventSynchronize(stop_.get()), "run a kernel");
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()), "read the events");
  return milliseconds * 1e-3;
}

}  // namespace autotune::cuda
