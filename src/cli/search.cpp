#include "src/cli/console.h"
#include "src/cli/verbs.h"
#include "src/export/shell.h"
#include "src/output/describe.h"
#include "src/output/reports.h"

namespace autotune {
namespace {

// A plan is worth reading even where there are no flags for it.
std::string launch_section(const Job& job, const Layout& layout, Style style) {
  try {
    const Launch launch = megatron_launch(job, layout);
    return style.paint(Tone::strong, "Megatron flags") + '\n' +
           shell_script(launch, kMegatronArray, kColumns) + describe_notes(launch.notes);
  } catch (const Error& error) {
    return paragraph(std::string(error.what()) + '.');
  }
}

}  // namespace

Status run_search(const JobRequest& request, const SearchOptions& options) {
  const Job job = request.load();
  const SearchResult result = search(job, options);
  const bool fits = !result.plans.empty();
  if (request.json) {
    print_result(to_json(job, result) + '\n');
  } else {
    const Style style = result_style();
    print_result(report(job, result, style));
    if (fits) print_result('\n' + launch_section(job, result.plans.front().layout, style));
  }
  return fits ? Status::done : Status::does_not_fit;
}

}  // namespace autotune
