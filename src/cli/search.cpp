#include "src/cli/console.h"
#include "src/cli/report_file.h"
#include "src/output/reports.h"

namespace autotune {

Status run_search(const JobRequest& request, const SearchOptions& options) {
  Reporter reporter(request);
  const Job job = request.load();
  const SearchResult result = search(job, options);
  reporter.deliver(
      request.json ? to_json(job, result) + '\n' : report_with_launch(job, result, result_style()),
      [&] { return to_html(job, result); });
  return result.plans.empty() ? Status::does_not_fit : Status::done;
}

}  // namespace autotune
