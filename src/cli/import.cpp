#include "src/cli/console.h"
#include "src/cli/verbs.h"

namespace autotune {

std::string refused_config(const Error& error) {
  constexpr std::string_view kExtension = ".json";
  const std::string message = error.what();
  const std::size_t end = message.find(".json:");
  const bool is_place = end != std::string::npos && end < message.find(": ");
  return error.key() == "model" && is_place ? message.substr(0, end + kExtension.size()) : "";
}

Status run_import(const std::vector<std::string>& files, const ImportOptions& options, bool json,
                  bool trust_remote_code) {
  ImportedJob result;
  try {
    result = import_job({files.begin(), files.end()}, options);
  } catch (const Error& error) {
    const std::string config = refused_config(error);
    if (config.empty()) throw;
    print_warning(config + " is not read natively, so Python traces it");
    return run_traced_import(files, options, json, trust_remote_code);
  }
  print_result(json ? to_json(result) + '\n' : result.text);
  if (json) return Status::done;
  // The job is mostly sent to a file, where its comments would go unseen.
  for (const std::string& note : result.notes) print_warning(note);
  for (const std::string& setting : result.unmodelled) print_warning("not modelled: " + setting);
  return Status::done;
}

}  // namespace autotune
