#pragma once

// What a table of layer times changes in the modelled times.

#include <array>
#include <cstddef>
#include <map>
#include <string_view>

#include "model/core/quantities.h"

namespace autotune {

enum class TimedLayer { embedding, block, head, critic_head };
enum class TimedOp { forward, backward, optimizer, prefill, decode };
inline constexpr std::size_t kTimedLayers = 4;
inline constexpr std::size_t kTimedOps = 5;

struct GridPoint {
  double tp = 1;
  double batch = 1;
  double seq_len = 1;  // of a decode step, the tokens in the cache

  auto operator<=>(const GridPoint&) const = default;
};

struct TimePair {
  Seconds measured_s = 0;
  Seconds modelled_s = 0;  // of the same work, run in the same way

  [[nodiscard]] double slowdown() const { return measured_s / modelled_s; }
};

// One operation of one layer, at points that need not fill a grid.
class TimedGrid {
 public:
  using BySeqLen = std::map<double, TimePair>;
  using ByBatch = std::map<double, BySeqLen>;

  void add(const GridPoint& at, const TimePair& times) {
    by_tp_[at.tp][at.batch][at.seq_len] = times;
  }
  [[nodiscard]] bool empty() const { return by_tp_.empty(); }
  [[nodiscard]] const std::map<double, ByBatch>& by_tp() const { return by_tp_; }

  // Measured over modelled time; 1 if the grid is empty. `by_tokens` says that the work follows
  // batch times seq_len, so that a longer sequence can stand for a batch that was not timed.
  [[nodiscard]] double slowdown(GridPoint at, bool by_tokens = true) const;

  // Whether the grid has a tp and a count of tokens that are near enough. An empty one has.
  [[nodiscard]] bool reaches(const GridPoint& at) const;

 private:
  std::map<double, ByBatch> by_tp_;
};

inline constexpr std::string_view kBeyondTable =
    "The profile's layer times are extrapolated: this plan's tp or tokens are far from the "
    "measured ones.";

struct TimedOperation {
  TimedGrid kernels;
  TimedGrid host;  // of a training pass; empty if the host queued it before the clock started
};

// A training job has the passes and the optimizer, and a serving job prefill and decode.
struct TableTimes {
  std::array<std::array<TimedOperation, kTimedOps>, kTimedLayers> operations;
  TimedGrid optimizer;  // the whole model's, by tp

  TimedOperation& of(TimedLayer layer, TimedOp op) {
    return operations.at(static_cast<std::size_t>(layer)).at(static_cast<std::size_t>(op));
  }
  [[nodiscard]] const TimedOperation& of(TimedLayer layer, TimedOp op) const {
    return operations.at(static_cast<std::size_t>(layer)).at(static_cast<std::size_t>(op));
  }
};

}  // namespace autotune
