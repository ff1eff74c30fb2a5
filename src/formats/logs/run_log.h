#pragma once

// What a log says of one run, before its job is known.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "src/formats/import/arguments.h"
#include "src/formats/logs/log_lines.h"
#include "src/formats/logs/run_facts.h"
#include "src/formats/logs/steady_steps.h"

namespace autotune {

struct LoggedPeak {
  Bytes allocated = 0;
  Bytes reserved = 0;
  std::optional<int> rank = std::nullopt;
  bool of_first_step = false;
};

struct TitanSettings {
  std::map<std::string, int> mesh;  // by axis
  RunFacts facts;                   // that one line gives
  int local_batch = 0;
  int micro_batches = 1;
  int stages = 0;
  int chunk_recomputes = 0;  // layers, if it does not recompute them all
  bool old_format = false;   // it counts sequences, where releases since count tokens
  bool compiled = false;
  bool selective = false;
};

struct RunLog {
  std::string source;
  SteadySteps times;
  bool per_token = false;         // times are a GPU's seconds for a token, and not those of a step
  LoggedPeak peak;                // the largest
  std::string out_of_memory;      // the place of that error
  std::int64_t steps_before = 0;  // that error

  Arguments megatron;
  bool is_megatron = false;  // its list of arguments has begun
  bool in_arguments = false;
  bool has_arguments = false;  // all of them
  TitanSettings titan;

  void add_peak(const LoggedPeak& other);
};

// One for each start of the trainer that got somewhere, or else the last.
std::vector<RunLog> scan_log(LogLines& lines);

// The measurements of a run of this job and record.layout.
void add_measurements(const RunLog& log, const Job& job, RunRecord& record);

// For each trainer: whether a line begins a run; what a line adds; the settings as a job's keys.
bool starts_megatron(std::string_view line);
void scan_megatron(std::string_view line, const LogLines& lines, RunLog& log);
RunFacts megatron_facts(const RunLog& log, const GivenJob& given, std::vector<std::string>& notes);

bool starts_titan(std::string_view line);
void scan_titan(std::string_view line, RunLog& log);
RunFacts titan_facts(const RunLog& log, std::vector<std::string>& notes);

// How Megatron's arguments differ from the plan that it was to run; empty if they do not.
std::string megatron_deviation(const RunLog& log, const Job& job, const Layout& layout);

}  // namespace autotune
