// The verbs that check their job, and become the Python program that does the work. The process
// stays the same one, so a launcher's signals still reach it.

#include "src/calibrate/python.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "src/cli/console.h"
#include "src/cli/measure_verbs.h"
#include "src/cli/run_verbs.h"
#include "src/text/value.h"

namespace autotune {
namespace {

[[noreturn]] void become(std::vector<std::string> words, std::string_view verb,
                         std::string_view or_else) {
  execvp(words[0].c_str(), argv_of(words).data());
  throw Error("",
              fmt::format("`{}` needs Python, and {} cannot be started: {}; set AUTOTUNE_PYTHON{}",
                          verb, words[0], std::strerror(errno), or_else));
}

std::vector<int> sizes_of(const std::vector<std::string>& typed, const std::string& option) {
  std::vector<int> sizes;
  for (const std::string& text : typed) {
    const DocNode node{.kind = DocNode::Kind::scalar, .text = text};
    const int size = Value(node, option).integer({1, 1 << 24});
    if (std::count(sizes.begin(), sizes.end(), size) == 0) sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

Status run_probe(const JobRequest& request, ProfileCommand options) {
  InputFiles inputs;
  const Job job = request.load();
  spare_inputs(inputs, job, options.out);
  options.batch = sizes_of(options.typed_batch, "--batch");
  options.seq = sizes_of(options.typed_seq, "--seq");
  std::vector<std::string> words = probe_request(job, options);
  if (const std::string caveat = probe_caveat(job, options); !caveat.empty()) print_warning(caveat);
  become(std::move(words), "profile", ", or add --hardware, which needs none");
}

Status run_traced_import(const std::vector<std::string>& files, const ImportOptions& options,
                         bool json, bool trust_remote_code) {
  become(trace_request(files, options, json, trust_remote_code), "import", "");
}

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
  const nlohmann::ordered_json settings{{"trials", options.trials},     {"steps", options.steps},
                                        {"timeout", options.timeout_s}, {"threads", search.threads},
                                        {"dry_run", options.dry_run},   {"retry", options.retry},
                                        {"json", request.json},         {"stated", stated}};
  become(python_request("tune", job, options.run, options.out, settings), "tune", "");
}

}  // namespace autotune
