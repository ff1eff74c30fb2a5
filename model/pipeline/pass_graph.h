#pragma once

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

  [[nodiscard]] const Pipeline& pipeline() const { return pipeline_; }
  [[nodiscard]] std::size_t size() const { return sorted_.size(); }
  // By stage. Each runs its next pass as soon as that pass's input has arrived.
  [[nodiscard]] std::vector<std::vector<TimedPass>> walk(ChunkTimes chunks) const;
  // Only when each stage ends. `arrivals` is storage for the walk.
  void finish_times(ChunkTimes chunks, std::span<Seconds> finish,
                    std::vector<Seconds>& arrivals) const;

 private:
  struct Node {
    Pass pass;
    int stage = 0;
    int duration = 0;  // like `send`, where the walk's table has it
    int send = 0;
    int place = 0;     // among all passes, by how far its micro-batch has come
    int partner = -1;  // the place of the forward pass that it is paired with
  };

  template <class Visit>
  void run(ChunkTimes chunks, std::span<Seconds> finish, std::vector<Seconds>& storage,
           Visit visit) const;

  Pipeline pipeline_;
  std::vector<Node> sorted_;
};

}  // namespace autotune
