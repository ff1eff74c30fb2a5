#pragma once

// `profile`, `tune` and `import` hand their work to the Python package, as one request with a
// format.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "autotune/import.h"
#include "autotune/profile.h"
#include "src/text/files.h"

namespace autotune {

// The command line that runs a request. Its `run` and `out` may be any bytes. An empty `python` is
// AUTOTUNE_PYTHON, or python3.
std::vector<std::string> python_request(std::string_view verb, const Job& job, std::string_view run,
                                        std::string_view out,
                                        const nlohmann::ordered_json& settings,
                                        std::string python = "");

// That of `import`, for a model that has to be traced.
std::vector<std::string> trace_request(const std::vector<std::string>& files,
                                       const ImportOptions& options, bool json,
                                       bool trust_remote_code);

// That of `profile` without `hardware`.
std::vector<std::string> probe_request(Job job, const ProfileOptions& options);

// What the job will not get from such a profile; empty if nothing.
std::string probe_caveat(const Job& job, const ProfileOptions& options);

// Throws if `profile` would write over one of the inputs, or over the job's profile.
void spare_inputs(InputFiles& inputs, const Job& job, const std::filesystem::path& out);

// For exec.
std::vector<char*> argv_of(std::vector<std::string>& words);

}  // namespace autotune
