#include "src/formats/edit/like.h"
#include "src/formats/export/shell.h"
#include "src/formats/export/targets.h"
#include "src/output/describe.h"
#include "src/output/export_plan.h"
#include "src/output/reports.h"
#include "src/output/rl_report.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

std::string launch_text(const Job& job, const Launch& launch, Style style) {
  if (launch.to == ExportTarget::like) {
    return style.paint(Tone::strong, "In " + printable(job.source->file)) + '\n' + launch.text +
           paragraph("`autotune export`, with this file and these keys, prints it so changed.");
  }
  if (launch.to == ExportTarget::megatron) {
    return style.paint(Tone::strong, "Megatron flags") + '\n' +
           shell_script(launch, kMegatronArray, kColumns);
  }
  return style.paint(Tone::strong, "As export --to " + export_target_name(launch.to)) + '\n' +
         launch.text;
}

// The Trainer has no argument that freezes.
Launch launch_of(const Job& job, const Estimate& plan) {
  if (has_editable_file(job)) return own_launch(job, plan.layout);
  const ExportTarget target = own_target(job);
  if (job.training.frozen != 0 && target == ExportTarget::trainer) {
    Launch launch = export_plan(job, plan.layout, {.to = script_target(job)});
    if (holds_notes(launch.to)) launch.notes.clear();
    return launch;
  }
  check_vision(job, target);
  return export_for_framework({job, plan, {}});
}

// A plan is worth reading even where there are no settings for it.
std::string launch_section(const Job& job, const Estimate& plan, Style style) {
  try {
    const Launch launch = launch_of(job, plan);
    return launch_text(job, launch, style) + describe_notes(launch.notes);
  } catch (const Error& error) {
    return paragraph(std::string(located(job, error).what()) + '.');
  }
}

}  // namespace

std::string report_with_launch(const Job& job, const SearchResult& result, Style style) {
  std::string text = report(job, result, style);
  if (!result.plans.empty())
    text +=
        '\n' + launch_section(as_planned(job, result.plans.front()), result.plans.front(), style);
  return text;
}

std::string to_text(const Job& job, const SearchResult& result) {
  return report_with_launch(complete(job), result, {});
}

}  // namespace autotune
