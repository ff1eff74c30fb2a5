#pragma once

// The one interface of profiler/cpu and profiler/cuda.

#include <memory>
#include <stdexcept>
#include <vector>

#include "profiler/measure/measurement.h"

namespace autotune {

class Rendezvous;

// A task that cannot run. It is recorded, and the run goes on.
class Unrunnable : public std::runtime_error {
 public:
  Unrunnable(Outcome outcome, const std::string& why)
      : std::runtime_error(why), outcome_(outcome) {}
  [[nodiscard]] Outcome outcome() const { return outcome_; }

 private:
  Outcome outcome_;
};

// A task with its tensors.
class Workload {
 public:
  virtual ~Workload() = default;

  // Runs it, each time on the next set of tensors, and waits. Gives the time of all the calls.
  virtual Seconds time(int calls) = 0;

  // One of tensors_of(), from the first set.
  virtual std::vector<float> read(std::size_t tensor) = 0;
};

// One rank's end of a group. All groups of a kind do the same at the same time.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Every element that a rank sends is its place in the group, plus 1. A send goes to the next
  // rank, and a broadcast comes from the first.
  virtual std::unique_ptr<Workload> prepare(const CollectiveTask& task) = 0;
};

// How hard a back end is driven.
struct Pace {
  Seconds warm_up_s = 0;  // at least, before the first task
  Seconds task_s = 0;     // warm-up and samples of one task, in one round
  int rounds = 1;         // through all tasks, of which each task's fastest counts
  Seconds rounds_s = 0;   // fewer rounds are made if they would take longer than this
  std::int64_t largest_message = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceReport report() = 0;
  [[nodiscard]] virtual Pace pace() const = 0;

  // Any task but a collective.
  virtual std::unique_ptr<Workload> prepare(const Task& task) = 0;

  // Every rank calls this at once, each with the group that it is in.
  virtual std::unique_ptr<Communicator> connect(Rendezvous& world,
                                                const std::vector<int>& group) = 0;
};

}  // namespace autotune
