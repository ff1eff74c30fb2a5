// `tune`: checks the job, and becomes the Python program that runs the trials.

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "src/cli/python.h"
#include "src/cli/run_verbs.h"
#include "src/input/files.h"
#include "src/input/job_file.h"

namespace autotune {

Status run_tune(const JobRequest& request, const SearchOptions& search,
                const TuneOptions& options) {
  InputFiles inputs;
  const Job job = request.load();
  check_trial_command(options.run);
  // Only here do errors know the job file's lines.
  autotune::search(job, {.top = 1, .threads = search.threads, .advise = false});
  for (const char* name : {"profile.yaml", "journal.json"})
    inputs.spare(std::filesystem::path(options.out) / name, "--out");

  // The completed job no longer tells which of its keys the user wrote.
  std::vector<std::string> stated;
  for (const auto& [key, place] : job.origins) stated.push_back(key);
  const nlohmann::json settings{{"trials", options.trials},     {"steps", options.steps},
                                {"timeout", options.timeout_s}, {"threads", search.threads},
                                {"dry_run", options.dry_run},   {"retry", options.retry},
                                {"json", request.json},         {"stated", stated}};
  const std::string failure = become_python(
      "autotune._tune", {job_line(job), options.run, options.out,
                         settings.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)});
  throw Error("", fmt::format("`tune` needs Python, and {}; set AUTOTUNE_PYTHON", failure));
}

}  // namespace autotune
