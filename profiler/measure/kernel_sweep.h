#pragma once

// Times a list of kernels on one device, within a limit.

#include <functional>
#include <span>

#include "profiler/measure/backend.h"

namespace autotune {

// Told of each measurement, with the reason if it could not be timed, and of the share now done.
using OnMeasured = std::function<void(const Measurement&, const std::string& why, double done)>;

// Whether to stop, and keep what has been measured.
using Interrupted = std::function<bool()>;
inline bool never_interrupted() { return false; }

// Loads the device with the job's kind of GEMM until its clocks hold, and gives that GEMM's time.
Seconds warm_up(Backend& backend, const Problem& problem);

// A task that the problem's curves expect to overrun `limit_s` is not started. Later
// rounds end at that limit too.
std::vector<Measurement> sweep_kernels(Backend& backend, const Problem& problem,
                                       std::span<const Task> tasks, Seconds limit_s,
                                       const OnMeasured& progress,
                                       const Interrupted& interrupted = never_interrupted);

}  // namespace autotune
