#pragma once

// Every function is safe to call from several threads, and throws autotune::Error on bad input.

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "autotune/error.h"
#include "autotune/estimate.h"
#include "autotune/job.h"
#include "autotune/ranks.h"
#include "autotune/search.h"

namespace autotune {

// Each override is "section.key=value", as after --set.
Job load_job(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});
Job parse_job(std::string_view yaml, const std::vector<std::string>& overrides = {});

// A preset's name, or the path of a Hugging Face config.json or of its folder.
Model find_model(std::string_view name_or_path);
Device find_device(std::string_view name);

// The job, checked, with every default of its model, cluster and training filled in.
Job complete(Job job);

// One layout: what job.layout pins, and defaults for the rest.
Estimate estimate(const Job& job);
SearchResult search(const Job& job, const SearchOptions& options = {});
Ranks ranks(const Job& job);

struct Launch {
  std::vector<std::pair<std::string, std::string>> environment;
  std::vector<std::string> arguments;  // one argv entry each, unquoted
  std::vector<std::string> notes;
};

// Refuses a plan that Megatron's flags cannot express.
Launch megatron_launch(const Job& job, const Layout& layout);

// The objects that the command prints with --json.
std::string to_json(const Job& job, const Estimate& result);
std::string to_json(const Job& job, const SearchResult& result);
std::string to_json(const Ranks& result);

}  // namespace autotune
