#pragma once

#include <functional>
#include <future>
#include <thread>

namespace autotune {

// Calls `alarm`, on a thread of its own, if it still exists after `timeout_s`. NCCL waits for ever
// for a rank that has died, and only another thread can then end the process.
class Watchdog {
 public:
  Watchdog(double timeout_s, const std::function<void()>& alarm)
      : thread_([timeout_s, alarm, done = done_.get_future()] {
          const auto status = done.wait_for(std::chrono::duration<double>(timeout_s));
          if (status == std::future_status::timeout) alarm();
        }) {}

  ~Watchdog() {
    done_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> done_;
  std::thread thread_;
};

}  // namespace autotune
