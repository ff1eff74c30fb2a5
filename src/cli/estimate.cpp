#include "src/cli/console.h"
#include "src/cli/verbs.h"
#include "src/output/reports.h"

namespace autotune {

Status run_estimate(const JobRequest& request) {
  const Job job = request.load();
  const Estimate result = estimate(job);
  print_result(request.json ? to_json(job, result) + '\n' : report(job, result, result_style()));
  return result.fits ? Status::done : Status::does_not_fit;
}

}  // namespace autotune
