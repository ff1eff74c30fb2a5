#include <algorithm>

#include "src/cli/console.h"
#include "src/cli/report_file.h"
#include "src/output/reports.h"

namespace autotune {
namespace {

SweepResult sweep_in_view(const JobVariants& job, SweepOptions options) {
  ProgressLine line;
  options.progress = line.progress();
  return sweep(job, options);
}

}  // namespace

Status run_sweep(const JobRequest& request, const SweepOptions& options, bool csv) {
  Reporter reporter(request);
  const SweepResult result = sweep_in_view(open_job(request.file, request.overrides), options);
  reporter.deliver(request.json ? to_json(result) + '\n'
                   : csv        ? to_csv(result)
                                : report(result, result_style()),
                   [&] { return to_html(result); });
  if (csv && result.days > 0) print_note(describe_deadline(result));
  const bool planned = std::ranges::any_of(
      result.points, [](const SweepPoint& point) { return point.best.has_value(); });
  return (result.days > 0 ? result.answer.has_value() : planned) ? Status::done
                                                                 : Status::does_not_fit;
}

}  // namespace autotune
