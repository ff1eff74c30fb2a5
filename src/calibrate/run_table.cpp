#include "src/calibrate/run_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/core/quantities.h"
#include "src/job/sections.h"
#include "src/shell/words.h"
#include "src/text/csv.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr Range kStepSeconds{1e-6, 1e6};
constexpr Range kPeakGib{1e-6, 1e4};  // a larger figure is in MiB or bytes
constexpr auto kMeasuredColumns =
    words("outcome", "step_s", "peak_allocated_gib", "peak_reserved_gib", "memory_rank");
constexpr auto kLabelColumns = words("id", "source", "sweep", "year", "assumed", "notes");

bool is_job_column(std::string_view column) {
  return column == "model" || column == "gpu" || column == "settings" ||
         !section_of(column).empty();
}

// Keys that have no column, as after --set.
void add_settings(const DocNode& cell, RunFacts& facts) {
  for (const std::string& setting : words_of(cell.text, " \t\r\n")) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos || equals == 0) {
      throw error_at(cell.place, "settings",
                     fmt::format("settings has {}, which is not section.key=value; write them as "
                                 "after --set, with spaces between them and none within",
                                 shown(setting)));
    }
    const std::string key = plain_key(setting.substr(0, equals));
    if (key == "gpu" || key == "cluster.gpu") {
      facts.gpu = setting.substr(equals + 1);
      continue;
    }
    facts.stated.push_back(setting);
    facts.has_layout |= key.starts_with("layout.") || section_of(key) == "layout";
  }
}

RunFacts facts_of_row(const DocNode& row) {
  RunFacts facts;
  // Beside its sizes, a model's name is only a label.
  const bool sized = row.find("layers") != nullptr && row.find("hidden") != nullptr;
  const DocNode* model = row.find("model");
  if (sized) facts.defaults.emplace_back("model=null");
  if (model != nullptr) facts.state(sized ? "model.name" : "model", model->text);
  for (const DocNode& cell : row.children) {
    const std::string_view section = section_of(cell.key);
    if (cell.key == "gpu") {
      facts.gpu = cell.text;
    } else if (!section.empty()) {
      facts.state(fmt::format("{}.{}", section, cell.key), cell.text);
      facts.has_layout |= section == "layout";
    }
  }
  if (const DocNode* settings = row.find("settings")) add_settings(*settings, facts);
  return facts;
}

RunRecord record_of_row(const DocNode& row) {
  RunRecord record{.source = row.place};
  const auto figure = [&row](const char* column, Range range) {
    const DocNode* cell = row.find(column);
    if (cell == nullptr) return 0.0;
    const Value value(*cell, column);
    if (cell->text.find(',') != std::string::npos)  // 1,420 may be a fraction
      value.refuse("has a comma; write a fraction with a point, and no separators");
    return value.number(range);
  };
  record.measured = {figure("step_s", kStepSeconds),
                     std::llround(figure("peak_allocated_gib", kPeakGib) * kGiB),
                     std::llround(figure("peak_reserved_gib", kPeakGib) * kGiB)};
  if (const DocNode* cell = row.find("outcome")) {
    constexpr std::array kEndings{RunEnding::ran,           RunEnding::ran,
                                  RunEnding::out_of_memory, RunEnding::out_of_memory,
                                  RunEnding::crashed,       RunEnding::hung};
    record.outcome =
        kEndings.at(Value(*cell, "outcome")
                        .word(words("ok", "ran", "oom", "out_of_memory", "crashed", "hung")));
  } else if (const RunFigures& measured = record.measured;
             measured.step_s == 0 &&
             measured.peak_allocated_bytes + measured.peak_reserved_bytes == 0) {
    throw error_at(row.place, "",
                   "the row has no step_s, peak or outcome; give one, or remove the row");
  }
  if (const DocNode* cell = row.find("memory_rank")) {
    const std::size_t rank = Value(*cell, "memory_rank").word(words("max", "first", "last"));
    if (rank > 0) record.stage = rank == 1 ? 0 : kLastStage;
  }
  return record;
}

}  // namespace

bool is_run_table(std::string_view head) { return CsvReader::has_header(head, "step_s"); }

std::vector<TableRun> read_run_table(std::string_view text, const std::string& file,
                                     std::vector<std::string>& notes) {
  CsvReader table(text, file, "step_s");
  for (const std::string& column : table.columns()) {
    if (column.empty() || is_job_column(column) ||
        std::ranges::count(kMeasuredColumns, column) > 0 ||
        std::ranges::count(kLabelColumns, column) > 0)
      continue;
    notes.push_back(fmt::format("{}: the column {} is not read, as no job has such a key.", file,
                                shown(column)));
  }
  std::vector<TableRun> runs;
  while (const std::optional<DocNode> row = table.next())
    runs.push_back({facts_of_row(*row), record_of_row(*row)});
  if (runs.empty()) throw error_at(file, "", "the table has no rows; add one for each run");
  return runs;
}

}  // namespace autotune
