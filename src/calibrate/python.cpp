#include "src/calibrate/python.h"

#include <cstdlib>
#include <nlohmann/json.hpp>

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

}  // namespace

std::vector<std::string> python_request(std::string_view verb, const Job& job, std::string_view run,
                                        std::string_view out,
                                        const nlohmann::ordered_json& settings,
                                        std::string python) {
  using Json = nlohmann::ordered_json;
  const auto bytes = [](std::string_view text) {
    return std::vector<unsigned char>(text.begin(), text.end());
  };
  const Json request{{"format", kRequestFormat}, {"verb", verb},      {"job", job_document(job)},
                     {"run", bytes(run)},        {"out", bytes(out)}, {"settings", settings}};
  const char* chosen = std::getenv("AUTOTUNE_PYTHON");
  if (python.empty()) python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  return {python, "-c", kStartModule, request.dump(-1, ' ', true, Json::error_handler_t::replace)};
}

std::vector<char*> argv_of(std::vector<std::string>& words) {
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return argv;
}

}  // namespace autotune
