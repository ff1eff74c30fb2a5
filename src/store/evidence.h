#pragma once

// Reads whatever `fit` is given, and tells each file's kind by its content.

#include <filesystem>

#include "profiler/fit/fit.h"

namespace autotune {

// What `fit --job` names, for the files that do not say what they measured.
struct Subject {
  Problem problem;
  Layout layout;
};

struct Gathered {
  Evidence evidence;
  Device gpu;  // the job's, or else the one that the files name
  Precision precision = Precision::bf16;
  std::vector<std::string> warnings;
  std::vector<std::filesystem::path> profiles;  // earlier results in the folders; no input
};

// In a folder, files of no known kind are passed over with a warning; named ones are refused.
Gathered gather_evidence(const std::vector<std::filesystem::path>& paths,
                         const std::optional<Subject>& subject);

}  // namespace autotune
