#pragma once

// A table of layer times, as a profile keeps it, and what a training job takes from it.

#include <span>
#include <string>
#include <vector>

#include "model/core/names.h"
#include "model/layers/problem.h"

namespace autotune {

inline constexpr auto kTimedLayerNames = words("embedding_layer", "block_0", "head", "critic_head");
inline constexpr auto kTimedOpNames = words("fwd", "bwd", "opt", "fwd_gen_0", "fwd_gen_1");

// Our probe times transformers' modules, whichever framework the job has. On a GPU it queues a
// layer's kernels before the clock starts. Another tool is taken to run the job as it is.
enum class TimedBy { other_tool, probe_on_cuda, probe_on_cpu };
inline constexpr auto kTimedByNames = words("other", "autotune-cuda", "autotune-cpu");

// No time holds a collective.
struct LayerRow {
  TimedLayer layer = TimedLayer::block;
  TimedOp op = TimedOp::forward;
  GridPoint at;
  Seconds time_s = 0;
};

struct LayerTable {
  static constexpr std::size_t kMostRows = 5000;

  Job job;  // completed, with the framework and kernels that really ran
  TimedBy timed_by = TimedBy::other_tool;
  std::vector<LayerRow> rows;

  [[nodiscard]] bool has(TimedLayer layer, TimedOp op) const;
};

// Keeps the median of the rows that several ranks, blocks or files give for one point.
void merge_repeats(std::vector<LayerRow>& rows);

// One rank's share of the job, as a row timed it.
struct TimedRank {
  TimedRank(const Job& job, TimedLayer layer, const GridPoint& at, const Calibration& calibration);

  Problem problem;
  Layout layout;
  int kind = 0;  // the layer's, in Towers::kinds
};

// Why the table says nothing of this model in this precision; empty if it does.
std::string table_mismatch(const LayerTable& table, const Model& model, Precision precision);

// The passes and the optimizer's step, each beside its modelled time. `critic` picks the head that
// the optimizer updates.
TableTimes training_times(const LayerTable& table, const Calibration& calibration, bool critic);

// What those times make of a forward or backward row, which need not be among them.
Seconds predicted_pass(const TableTimes& times, const LayerTable& table, const LayerRow& row,
                       const Calibration& calibration);

// Says which of these operations the table has for the model's layers; empty if it has none.
std::string table_note(const LayerTable& table, const Model& model, std::span<const TimedOp> ops);

struct TableUse {
  bool used = false;
  std::string note;
};

// Sets problem.table. The problem's curves must be the final ones. Baselines that time the job's
// own framework keep their passes, and leave the table the optimizer's step.
TableUse apply_table(const LayerTable& table, bool baselines_time_passes, Problem& problem);

}  // namespace autotune
