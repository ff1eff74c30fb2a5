#include <fmt/format.h>

#include "src/calibrate/fit.h"
#include "src/cli/console.h"
#include "src/cli/measure_verbs.h"
#include "src/cli/run_verbs.h"

namespace autotune {

namespace {

void tell_of_profile(const std::string& out) {
  print_result(fmt::format("Wrote {0}. Use it with --set cluster.profile={0}\n", printable(out)));
}

CalibrateResult calibrate_in_view(const std::vector<std::string>& files, CalibrateOptions options) {
  ProgressLine line;
  options.progress = line.progress();
  return calibrate({files.begin(), files.end()}, options);
}

}  // namespace

Status run_fit(const std::vector<std::string>& paths, const JobRequest& request,
               const std::vector<std::string>& check, const std::string& out) {
  if (out.empty()) throw Error("", "--out names nothing; give the profile to write");
  const FitOptions options{request.file, request.overrides, {check.begin(), check.end()}, out};
  print_result(fit({paths.begin(), paths.end()}, options, result_style(), print_warning).report);
  tell_of_profile(out);
  return Status::done;
}

Status run_calibrate(const std::vector<std::string>& files, const JobRequest& request,
                     const std::string& out) {
  const CalibrateResult result = calibrate_in_view(files, {request.file, request.overrides, out});
  print_result(request.json ? to_json(result) + '\n' : to_text(result));
  if (result.profile.empty())
    throw Error("", "no run teaches anything, so no profile is written; add a run that went well");
  if (!request.json) tell_of_profile(out);
  return Status::done;
}

}  // namespace autotune
