#pragma once

// Every free function is safe to call from several threads, and throws autotune::Error on bad
// input.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "autotune/calibrate.h"
#include "autotune/error.h"
#include "autotune/estimate.h"
#include "autotune/estimator.h"
#include "autotune/export.h"
#include "autotune/import.h"
#include "autotune/job.h"
#include "autotune/profile.h"
#include "autotune/ranks.h"
#include "autotune/search.h"
#include "autotune/sweep.h"
#include "autotune/workload.h"

namespace autotune {

// The file is a job, or a trainer's own file that `import_job` reads. Each override is
// "section.key=value" or "key=value", as after --set.
AUTOTUNE_API Job load_job(const std::filesystem::path& file,
                          const std::vector<std::string>& overrides = {});
AUTOTUNE_API Job parse_job(std::string_view yaml, const std::vector<std::string>& overrides = {});

// Reads the file once, for `sweep`.
AUTOTUNE_API JobVariants open_job(const std::filesystem::path& file,
                                  const std::vector<std::string>& overrides = {});
// Only the job's `cluster`. With an empty path, the overrides alone give it.
AUTOTUNE_API Cluster load_cluster(const std::filesystem::path& file,
                                  const std::vector<std::string>& overrides = {});

// A preset's name, the path of a Hugging Face config.json or of its folder, or "org/name" in the
// local Hugging Face cache.
AUTOTUNE_API Model find_model(std::string_view name_or_path);
AUTOTUNE_API Device find_device(std::string_view name);
AUTOTUNE_API std::vector<std::string> preset_names();
AUTOTUNE_API std::vector<std::string> device_names();

// The job, checked, with every default of its model, cluster and task filled in.
AUTOTUNE_API Job complete(Job job);

// One layout: what job.layout pins, and defaults for the rest.
AUTOTUNE_API Estimate estimate(const Job& job);
AUTOTUNE_API SearchResult search(const Job& job, const SearchOptions& options = {});
AUTOTUNE_API Ranks ranks(const Job& job, const RanksOptions& options = {});

struct Comparison {
  Job job;
  Estimate plan;
  Job other_job;
  Estimate other;
};

// Both estimates. Where `other` changes a layout key, what followed from it in `job` is chosen
// anew, as dp is when tp changes.
AUTOTUNE_API Comparison compare(const Job& job, const Job& other);

// The plan to export: the job's own if it pins tp, pp and micro_batch and lists no choices, and
// otherwise the search's best, or its closest. Check `fits`.
AUTOTUNE_API Estimate choose_plan(const Job& job, const SearchOptions& options = {});

// What the command prints for a person. The wording may change.
AUTOTUNE_API std::string to_text(const Job& job, const Estimate& result);
AUTOTUNE_API std::string to_text(const Job& job, const SearchResult& result);
AUTOTUNE_API std::string to_text(const Comparison& result);
AUTOTUNE_API std::string to_text(const Job& job, const Ranks& result);

// What it prints with --json.
AUTOTUNE_API std::string to_json(const Job& job, const Estimate& result);
AUTOTUNE_API std::string to_json(const Job& job, const SearchResult& result);
AUTOTUNE_API std::string to_json(const Comparison& result);
AUTOTUNE_API std::string to_json(const Ranks& result);
AUTOTUNE_API std::string to_json(const Launch& launch, const Estimate& plan);

// What it writes with --report: one page that works offline.
AUTOTUNE_API std::string to_html(const Job& job, const Estimate& result);
AUTOTUNE_API std::string to_html(const Job& job, const SearchResult& result);
AUTOTUNE_API std::string to_html(const Comparison& result);

// The completed job, as a job file that names no preset.
AUTOTUNE_API std::string to_json(const Job& job);

}  // namespace autotune
