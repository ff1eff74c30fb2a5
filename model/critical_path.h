#pragma once

#include <map>
#include <span>
#include <vector>

#include "model/schedule_order.h"
#include "model/units.h"

namespace autotune {

// One micro-batch through one chunk.
struct ChunkTime {
  Seconds forward_s = 0;
  Seconds backward_s = 0;
  Seconds send_s = 0;  // to the next chunk, or back from it, while both stages go on computing
};

// Each function writes when each stage ends its last pass. `chunks` is in the model's order.

// A lower bound: a stage waits for the first micro-batch, works without a pause, and sends the last
// gradient back.
void earliest_finish(const Pipeline& pipeline, std::span<const ChunkTime> chunks,
                     std::span<Seconds> finish);

// Walks schedules, each of which it sorts once and keeps as a flat list. Not for several threads.
class ScheduleWalker {
 public:
  void walk(const Pipeline& pipeline, std::span<const ChunkTime> chunks, std::span<Seconds> finish);

  // The same, but a long step's steady state is extended from that of a shorter one.
  void finish_times(const Pipeline& pipeline, std::span<const ChunkTime> chunks,
                    std::span<Seconds> finish);

 private:
  struct Task {
    int stage;
    int duration;  // index into durations_
    int after;     // the task whose result it needs; task 0 is the step's start
  };

  const std::vector<Task>& tasks_of(const Pipeline& pipeline);

  std::map<Pipeline, std::vector<Task>> schedules_;
  std::size_t cached_tasks_ = 0;
  std::vector<std::pair<Seconds, Seconds>> durations_;  // of a pass, and of sending its result
  std::vector<Seconds> arrivals_;
  std::vector<Seconds> scratch_;
};

}  // namespace autotune
