#pragma once

// From what a file says of a run, and what the user adds, to its job and layout.

#include <string>
#include <vector>

#include "autotune/autotune.h"
#include "autotune/calibrate.h"

namespace autotune {

// Each is "section.key=value", as after --set.
struct RunFacts {
  std::string gpu;
  std::vector<std::string> defaults;  // "key=null" drops what --job says of it
  std::vector<std::string> stated;
  bool has_layout = false;
  double parameters = 0;  // to check the model by

  void state(const std::string& key, const std::string& value) {
    stated.push_back(key + '=' + value);
  }
  void state(const std::string& key, std::int64_t value) { state(key, std::to_string(value)); }
};

struct KnownRun {
  Job job;
  RunRecord record;
  double predicted_s = 0;
  double predicted_mfu = 0;
};

// --job and --set.
class GivenJob {
 public:
  explicit GivenJob(const CalibrateOptions& options);

  [[nodiscard]] const std::vector<std::string>& overrides() const { return overrides_; }

  // False if the user names one built-in GPU, and the file another.
  [[nodiscard]] bool covers(const RunFacts& facts) const;

  // The file wins over --job, and --set over both. Errors name the record's source.
  [[nodiscard]] KnownRun join(const RunFacts& facts, RunRecord record) const;

 private:
  [[nodiscard]] Job job_with(const RunFacts& facts) const;

  JobVariants job_;
  std::vector<std::string> overrides_;
  std::string gpu_;
};

}  // namespace autotune
