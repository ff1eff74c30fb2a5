#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "autotune/job.h"
#include "autotune/search.h"

namespace autotune {

// Gives a job with these further overrides. Defaults follow them, as the network does the GPU.
using JobVariants = std::function<Job(const std::vector<std::string>& overrides)>;

struct SweepOptions {
  // Each is "key=a,b,c", "key=64..4096" (doubling) or "key=64..512:64". Every combination is run.
  std::vector<std::string> over;
  double days = 0;  // find the fewest GPUs that get through training.tokens in so many
  SearchOptions search;
  Progress progress;  // may be empty
};

struct SweepPoint {
  std::vector<std::string> values;  // one for each key
  Job job;
  std::optional<Estimate> best;
  std::string reason;  // why there is no plan
};

struct SweepResult {
  std::vector<std::string> keys;
  std::vector<SweepPoint> points;
  double days = 0;
  std::optional<std::size_t> answer;  // the point with the fewest GPUs that finishes in `days`
};

AUTOTUNE_API SweepResult sweep(const JobVariants& job, const SweepOptions& options);

AUTOTUNE_API std::string to_text(const SweepResult& result);
AUTOTUNE_API std::string to_json(const SweepResult& result);
AUTOTUNE_API std::string to_csv(const SweepResult& result);
AUTOTUNE_API std::string to_html(const SweepResult& result);

}  // namespace autotune
