#pragma once

// The median of a log's step times in the steady state, in bounded memory.

#include <cmath>
#include <cstdint>
#include <map>
#include <utility>

namespace autotune {

class SteadySteps {
 public:
  // The mean time of the steps since the last reading. Other ranks may repeat a step.
  void add(std::int64_t step, double time) {
    if (readings_ > 0 && step == last_step_) return;
    if (step < last_step_) readings_ = 0;  // the run began again
    const std::int64_t covered = readings_ == 0 ? 1 : step - last_step_;
    // The second step is the first with the optimizer's state, for which the allocator grows.
    const bool warm = readings_ > 1 || covered > 1;
    last_step_ = step;
    ++readings_;
    steps_ += covered;
    if (std::exchange(disturbed_, false) || !warm || time < kShortest) return;
    Bin& bin = bins_[std::lround(std::log(time) / kBinWidth)];
    ++bin.readings;
    bin.sum += time;
    ++steady_readings_;
    steady_steps_ += covered;
  }

  // The next reading holds something else than training steps.
  void disturb() { disturbed_ = true; }

  [[nodiscard]] std::int64_t last_step() const { return last_step_; }
  [[nodiscard]] std::int64_t steps() const { return steps_; }
  [[nodiscard]] std::int64_t steady_steps() const { return steady_steps_; }

  // 0 if no step was steady.
  [[nodiscard]] double median() const {
    return (nth((steady_readings_ - 1) / 2) + nth(steady_readings_ / 2)) / 2;
  }

 private:
  static constexpr double kBinWidth = 5e-4;  // of the time
  static constexpr double kShortest = 1e-9;

  struct Bin {
    std::int64_t readings = 0;
    double sum = 0;
  };

  [[nodiscard]] double nth(std::int64_t index) const {
    for (const auto& [key, bin] : bins_) {
      if (index < bin.readings) return bin.sum / static_cast<double>(bin.readings);
      index -= bin.readings;
    }
    return 0;
  }

  std::map<long, Bin> bins_;
  std::int64_t last_step_ = 0;
  std::int64_t readings_ = 0;
  std::int64_t steady_readings_ = 0;
  std::int64_t steps_ = 0;
  std::int64_t steady_steps_ = 0;
  bool disturbed_ = false;
};

}  // namespace autotune
