#include "src/cli/console.h"
#include "src/cli/verbs.h"
#include "src/output/describe.h"
#include "src/output/export_plan.h"
#include "src/text/text.h"

namespace autotune {

Status run_export(const JobRequest& request, const SearchOptions& search,
                  const ExportOptions& options) {
  const Job job = request.like.empty() ? for_target(request.load(), options.to)
                                       : like(request.load(), request.like);
  if (options.to == ExportTarget::like && !(job.source && job.source->editable)) {
    throw Error("",
                "--to is required, unless the job is a trainer's file or --like names one; use " +
                    one_of(export_target_names()));
  }
  const Estimate plan = choose_plan(job, search);
  const Launch launch = export_estimate(job, plan, options);
  print_result(request.json ? to_json(launch, plan) + '\n' : launch.text);
  if (!request.json && !holds_notes(options.to)) {
    for (const std::string& note : launch.notes) print_note(note);
  }
  if (job.source && !request.json) {
    for (const std::string& note : job.source->notes) print_warning(note);
  }
  if (!plan.fits || plan.tight) print_warning("the plan " + describe_fit(plan));
  if (plan.fits && plan.serving && !plan.serving->meets_targets)
    print_warning("the plan misses a latency target");
  return plan.fits ? Status::done : Status::does_not_fit;
}

}  // namespace autotune
