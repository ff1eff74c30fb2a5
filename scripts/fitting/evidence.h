#pragma once

// The lines that scripts/fit_constants.py writes.

#include <deque>
#include <istream>
#include <map>
#include <string>
#include <vector>

#include "model/fit/timing.h"

namespace autotune {

struct Run {
  std::string source;
  std::string sweep;   // shared by a source's runs of one job in different layouts, or empty
  bool ran = true;     // or else ran out of memory
  Seconds step_s = 0;  // 0 for each figure that was not published
  double allocated = 0;
  double reserved = 0;
  std::string memory_rank;  // "first", "last" or "max"
  Job job;
};

struct PublishedEvidence {
  std::deque<Cluster> clusters;  // those that the timings point to
  std::vector<Timing> timings;
  std::vector<Run> runs;
  std::map<std::string, double> best_tflops;  // of any 16-bit GEMM, by GPU
};

void read_evidence(std::istream& in, PublishedEvidence& evidence);

}  // namespace autotune
