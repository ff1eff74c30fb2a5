#pragma once

// A CSV file with a row for each run. Its columns are a job's keys, and what was measured.

#include <string>
#include <string_view>
#include <vector>

#include "src/formats/logs/run_facts.h"

namespace autotune {

struct TableRun {
  RunFacts facts;
  RunRecord record;  // a stage of kLastStage waits for the layout
};

inline constexpr int kLastStage = -1;

bool is_run_table(std::string_view head);
std::vector<TableRun> read_run_table(std::string_view text, const std::string& file,
                                     std::vector<std::string>& notes);

}  // namespace autotune
