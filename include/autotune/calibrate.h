#pragma once

// Learning from real runs: from their logs, and from trials that the caller launches.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/job.h"
#include "autotune/search.h"
#include "autotune/visibility.h"

namespace autotune {

enum class RunEnding { ran, out_of_memory, crashed, hung };  // the last two teach nothing

// A figure that is unknown is 0.
struct RunFigures {
  double step_s = 0;
  Bytes peak_allocated_bytes = 0;
  Bytes peak_reserved_bytes = 0;
};

struct RunRecord {
  std::string source;  // a log, or a table's row
  Layout layout;
  RunEnding outcome = RunEnding::ran;
  RunFigures measured;
  std::optional<int> stage = std::nullopt;  // whose peaks those are; none: the fullest one's
  std::int64_t steps = 0;                   // that the log covers
  std::int64_t steady_steps = 0;            // behind measured.step_s
  std::vector<std::string> notes;
};

struct ReviewedRun {
  RunRecord record;
  RunFigures predicted;
  RunFigures calibrated;
  bool likely_fault = false;  // far slower than predicted
  bool set_aside = false;     // the only run so far off, so its time is not learned from
  std::vector<std::string> causes;
};

struct CalibrateOptions {
  std::filesystem::path job;           // for what the files do not say
  std::vector<std::string> overrides;  // as after --set
  std::filesystem::path out;           // where to write the profile, if anywhere
  Progress progress;                   // may be empty
};

struct CalibrateResult {
  std::string gpu;
  std::vector<ReviewedRun> runs;
  int learned_from = 0;
  std::map<std::string, double> factors;
  std::string profile;  // the text of a file for cluster.profile; empty if nothing was learned
  std::vector<std::string> notes;
};

// Reads logs of Megatron, of torchtitan or of any script that prints "step_s: 1.5", and CSV files.
AUTOTUNE_API CalibrateResult calibrate(const std::vector<std::filesystem::path>& files,
                                       const CalibrateOptions& options = {});

struct NextTrial {
  Estimate plan;      // under the calibration so far
  double chance = 0;  // that it runs, and beats the best trial by 1%
};

struct TuneResult {
  CalibrateResult calibration;      // on the trials
  std::optional<std::size_t> best;  // the fastest trial, by its index
  std::vector<NextTrial> next;      // if each runs as predicted; empty: none is likely to win
};

// The next trials, at most `count`. They depend on the job and the trials alone.
AUTOTUNE_API TuneResult plan_trials(const Job& job, const std::vector<RunRecord>& trials,
                                    int count = 1, const SearchOptions& options = {});

// Throws if the command, or a script or config that it names, would save a checkpoint anywhere but
// under the placeholder {scratch}: a few steps could replace or remove those of a real run.
AUTOTUNE_API void check_trial_command(std::string_view command);

// What a trial's log shows so far. Without a steady step or an out-of-memory error, it crashed.
AUTOTUNE_API RunRecord read_trial(const Job& job, const Layout& layout,
                                  const std::filesystem::path& log);

// Reads {"trials": [...]}, with what to_json gives for each.
AUTOTUNE_API std::vector<RunRecord> parse_trials(const Job& job, std::string_view json,
                                                 std::string_view source);

AUTOTUNE_API std::string to_text(const CalibrateResult& result);
AUTOTUNE_API std::string to_text(const Job& job, const TuneResult& result);
AUTOTUNE_API std::string to_json(const RunRecord& record);
AUTOTUNE_API std::string to_json(const CalibrateResult& result);
AUTOTUNE_API std::string to_json(const TuneResult& result);

}  // namespace autotune
