#include "src/store/table_file.h"

#include <fmt/format.h>

#include "profiler/fit/baselines.h"
#include "src/job/job_file.h"
#include "src/store/record.h"

namespace autotune {
namespace {

LayerRow read_table_row(const Value& entry, const Model& model) {
  constexpr Range kRowSize{1, 1 << 24};
  constexpr Range kRowSeconds{1e-12, 1e6};
  const std::vector<Value> cells = entry.items();
  if (cells.size() != 6)
    entry.refuse(
        "is not [layer, operation, tp, batch, seq_len, seconds]; run `autotune fit` again");
  const auto size = [&](std::size_t cell) { return 1.0 * cells[cell].integer(kRowSize); };
  if (model.heads % cells[2].integer(kRowSize) != 0)
    cells[2].refuse("does not divide this file's heads; run `autotune fit` again");
  return {static_cast<TimedLayer>(cells[0].word(kTimedLayerNames)),
          static_cast<TimedOp>(cells[1].word(kTimedOpNames)),
          {size(2), size(3), size(4)},
          cells[5].number(kRowSeconds)};
}

}  // namespace

std::string layer_table_text(const LayerTable& table) {
  std::string text = fmt::format(
      "layer_times:\n  job: {}\n  timed_by: {}\n"
      "  rows:  # layer, operation, tp, batch, seq_len, seconds\n",
      job_line(table.job), kTimedByNames.at(static_cast<std::size_t>(table.timed_by)));
  for (const auto& [layer, op, at, time_s] : table.rows) {
    text += fmt::format("    - [{}, {}, {:.0f}, {:.0f}, {:.0f}, {:.6g}]\n",
                        kTimedLayerNames.at(static_cast<std::size_t>(layer)),
                        kTimedOpNames.at(static_cast<std::size_t>(op)), at.tp, at.batch, at.seq_len,
                        time_s);
  }
  return text;
}

LayerTable read_table_section(const Value& section) {
  const Value job = required(section, "job");
  LayerTable table{job_of(job.node()),
                   static_cast<TimedBy>(required(section, "timed_by").word(kTimedByNames))};
  if (table.job.serving) job.refuse("has no training section; run `autotune fit` again");
  require_plain_layers(table.job.model);
  for (const Value& entry : list_at(section, "rows"))
    table.rows.push_back(read_table_row(entry, table.job.model));
  if (table.rows.empty() || table.rows.size() > LayerTable::kMostRows) {
    required(section, "rows")
        .refuse(fmt::format("must have 1 to {} entries; run `autotune fit` again",
                            LayerTable::kMostRows));
  }
  return table;
}

}  // namespace autotune
