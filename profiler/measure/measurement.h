#pragma once

// What `autotune profile --hardware` finds.

#include <map>
#include <string>
#include <vector>

#include "profiler/measure/task.h"

namespace autotune {

// Of one call, over the samples.
struct Statistics {
  Seconds median_s = 0;
  Seconds mean_s = 0;
  Seconds min_s = 0;
  Seconds max_s = 0;
  double spread = 0;  // the interquartile range over the median
};

enum class Outcome { timed, out_of_memory, unsupported, out_of_time };

constexpr auto names(Outcome /*tag*/) {
  return words("timed", "out-of-memory", "unsupported", "out-of-time");
}

struct Measurement {
  Task task;
  Outcome outcome = Outcome::timed;
  Statistics time;
};

struct DeviceReport {
  std::string name;  // as the driver gives it
  int sms = 0;
  Bytes capacity_bytes = 0;  // 0: the back end has no memory of its own
  Bytes used_bytes = 0;      // now
  std::map<std::string, std::string> software;
};

struct HardwareRun {
  Device gpu;  // the job's, with its cluster's node and network
  Precision precision = Precision::bf16;
  DeviceReport device;           // at the end, when only the context and the libraries use memory
  Bytes communicator_bytes = 0;  // the mean over groups of several ranks; 0 if there were none
  std::vector<std::string> findings;  // sentences that name slow GPUs and links
  std::vector<Measurement> measurements;
};

}  // namespace autotune
