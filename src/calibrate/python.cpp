#include "src/calibrate/python.h"

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "src/job/job_file.h"

namespace autotune {
namespace {

constexpr int kRequestFormat = 1;  // python/autotune/_request.py refuses any other

// It says what is missing, where `python -m` would only say that a module is.
constexpr const char* kStartModule = R"(
import sys
sys.path[:] = filter(None, sys.path)  # the current folder may hold a checkout of this name
import importlib.util, runpy
if not importlib.util.find_spec("autotune"):
    print(f"error: {sys.executable} has no autotune package; pip install it with its `profile`"
          " extra, or set AUTOTUNE_PYTHON to a Python that has", file=sys.stderr)
    sys.exit(2)
runpy.run_module("autotune._request", run_name="__main__", alter_sys=True)
)";

std::vector<unsigned char> request_bytes(std::string_view text) {
  return {text.begin(), text.end()};
}

std::vector<std::string> request_words(nlohmann::ordered_json request, std::string python) {
  request["format"] = kRequestFormat;
  const char* chosen = std::getenv("AUTOTUNE_PYTHON");
  if (python.empty()) python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  return {python, "-c", kStartModule,
          request.dump(-1, ' ', true, nlohmann::ordered_json::error_handler_t::replace)};
}

}  // namespace

std::vector<std::string> python_request(std::string_view verb, const Job& job, std::string_view run,
                                        std::string_view out,
                                        const nlohmann::ordered_json& settings,
                                        std::string python) {
  return request_words({{"verb", verb},
                        {"job", job_document(job)},
                        {"run", request_bytes(run)},
                        {"out", request_bytes(out)},
                        {"settings", settings}},
                       std::move(python));
}

std::vector<std::string> trace_request(const std::vector<std::string>& files,
                                       const ImportOptions& options, bool json,
                                       bool trust_remote_code) {
  const auto each_in_bytes = [](const std::vector<std::string>& texts) {
    auto list = nlohmann::ordered_json::array();
    for (const std::string& text : texts) list.push_back(request_bytes(text));
    return list;
  };
  return request_words({{"verb", "import"},
                        {"files", each_in_bytes(files)},
                        {"overrides", each_in_bytes(options.overrides)},
                        {"variables", each_in_bytes(options.variables)},
                        {"json", json},
                        {"trust_remote_code", trust_remote_code}},
                       "");
}

std::vector<char*> argv_of(std::vector<std::string>& words) {
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return argv;
}

}  // namespace autotune
