#pragma once

// Measuring a machine or a model's layers, and turning the measurements into a profile.

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "autotune/job.h"
#include "autotune/visibility.h"

namespace autotune {

// As the options of `autotune profile`.
struct ProfileOptions {
  std::string out;  // the folder for the measurements
  bool hardware = false;
  std::string device = "cuda";
  std::string run;
  std::vector<int> batch;
  std::vector<int> seq;
  bool sharded = false;
  std::optional<int> timeout_s = std::nullopt;
  int seconds = 200;
  std::string aiob;

  std::string python;                // that has this package; empty: AUTOTUNE_PYTHON, or python3
  std::string command = "autotune";  // which times the hardware; a path, or a name on PATH
  std::stop_token stop;              // a request ends it as Ctrl-C does, and keeps what is measured
};

// Measures in a process of its own, so that the caller loads neither CUDA nor PyTorch and survives
// their failures. Progress goes to stderr. Returns the command's summary.
AUTOTUNE_API std::string profile(const Job& job, const ProfileOptions& options);

struct FitOptions {
  std::filesystem::path job;  // what was measured, where the files do not say
  std::vector<std::string> overrides;
  std::vector<std::filesystem::path> check;  // also report the error on these, which are not fitted
  std::filesystem::path out;                 // where to write the profile, if anywhere
};

struct FitResult {
  std::string profile;  // the text of a file for cluster.profile
  std::string report;   // the fit and its errors, for a person
  std::vector<std::string> warnings;
};

// `paths` are measurements, or folders of them.
AUTOTUNE_API FitResult fit(const std::vector<std::filesystem::path>& paths,
                           const FitOptions& options = {});

}  // namespace autotune
