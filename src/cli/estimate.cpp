#include "src/cli/console.h"
#include "src/cli/report_file.h"
#include "src/output/reports.h"

namespace autotune {
namespace {

Status run_comparison(const JobRequest& request, const std::vector<std::string>& against) {
  Reporter reporter(request);
  const JobVariants job = open_job(request.file, request.overrides);
  const Comparison result = compare(job({}), job(against));
  reporter.deliver(request.json ? to_json(result) + '\n' : report(result, result_style()),
                   [&] { return to_html(result); });
  return result.plan.fits || result.other.fits ? Status::done : Status::does_not_fit;
}

}  // namespace

Status run_estimate(const JobRequest& request, const std::vector<std::string>& against) {
  if (!against.empty()) return run_comparison(request, against);
  Reporter reporter(request);
  const Job job = request.load();
  const Estimate result = estimate(job);
  reporter.deliver(request.json ? to_json(job, result) + '\n' : report(job, result, result_style()),
                   [&] { return to_html(job, result); });
  if (!result.fits && job.layout == LayoutChoices{} && job.current == LayoutChoices{})
    print_note(
        "the job gives no layout, so the model is not split; add --set tp=8, or run `autotune "
        "search`");
  return result.fits ? Status::done : Status::does_not_fit;
}

}  // namespace autotune
