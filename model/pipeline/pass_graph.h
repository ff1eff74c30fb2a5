#pragma once

#include <optional>

#include "model/pipeline/schedule.h"

namespace autotune {

struct TimedPass {
  Pass pass;
  Seconds start_s = 0;
  Seconds end_s = 0;
};

// A step's passes under any schedule, sorted so that each follows those that it waits for.
class PassGraph {
 public:
  // Throws if the stages would wait for each other forever.
  explicit PassGraph(const Pipeline& pipeline);

  [[nodiscard]] std::size_t size() const { return sorted_.size(); }
  // By stage. Each runs its next pass as soon as that pass's input has arrived.
  [[nodiscard]] std::vector<std::vector<TimedPass>> walk(ChunkTimes chunks) const;
  // Only when each stage ends. `times` is storage for the walk.
  void finish_times(ChunkTimes chunks, std::span<Seconds> finish,
                    std::vector<Seconds>& times) const;

 private:
  // A walk has one table of times. These are places in it.
  struct Node {
    int stage = 0;
    int input = 0;  // when it arrives, like `output`
    int output = 0;
    int duration = 0;
    int send = 0;
  };

  [[nodiscard]] Node node_of(const Pass& pass, int stage, int chunk) const;
  template <class Visit>
  void run(ChunkTimes chunks, std::span<Seconds> finish, std::vector<Seconds>& times,
           Visit visit) const;

  Pipeline pipeline_;
  std::vector<Node> sorted_;
  std::vector<std::optional<Pass>> passes_;  // of each node; none if it only sends
};

}  // namespace autotune
