#include <fmt/format.h>

#include <cmath>
#include <cstddef>

#include "src/output/describe.h"
#include "src/output/fields.h"
#include "src/output/reports.h"
#include "src/output/rl_report.h"
#include "src/output/serving_report.h"

namespace autotune {
namespace {

constexpr double kWholeBar = 50;

std::string time_table(const Estimate& result, Style style) {
  std::vector<Row> rows;
  for (const auto& [name, part] : kTimeCauses) {
    const double seconds = result.time.*part;
    if (seconds <= 0) continue;
    const double share = seconds / (result.rl ? result.rl->update_s : result.step_s);
    const std::string bar(static_cast<std::size_t>(std::lround(share * kWholeBar)), '#');
    rows.push_back({{std::string(name), fmt::format("{:.3f}", (result.serving ? 1e3 : 1) * seconds),
                     percent(share), bar}});
  }
  return table({{"cause", Align::left},
                {result.serving ? "ms a token"
                 : result.rl    ? "s an update"
                                : "seconds"},
                {"share"},
                {"", Align::left}},
               rows, style);
}

std::string describe_step(const Estimate& result) {
  return fmt::format(
      "{} s (likely {} to {}), {} tokens/s, {} MFU, {}", significant(result.step_s),
      significant(result.step_s_range[0]), significant(result.step_s_range[1]),
      grouped(std::llround(result.tokens_per_s)), percent(result.mfu),
      counted(result.micro_batches, "micro-batch") + (result.rl ? " an update" : ""));
}

std::string describe_memory(const Estimate& result) {
  if (result.fits || result.rl || result.required_bytes > result.capacity_bytes)
    return describe_fit(result);
  return fmt::format("does not fit the host; it needs {} of {} GiB on the fullest GPU",
                     gib(result.required_bytes), gib(result.capacity_bytes));
}

Tone tone_of(const Estimate& result) {
  if (!result.fits) return Tone::bad;
  return result.tight ? Tone::warning : Tone::plain;
}

std::string trained_plan_report(const Job& job, const Estimate& result, Style style) {
  std::string text = describe_choices(job, result) + '\n';
  text += style.paint(tone_of(result), paragraph(describe_memory(result), "Memory    "));
  if (result.layout.offload != Offload::none) {
    text += paragraph(fmt::format("holds {} of {} GiB on the fullest node",
                                  gib(result.host_required_bytes), gib(job.cluster.host_memory)),
                      "Host      ");
  }
  if (job.training.lora.rank > 0) {
    text +=
        paragraph(fmt::format("{} parameters", grouped(result.trainable_parameters)), "Trains    ");
  }
  text += paragraph(describe_step(result), "Step      ");
  text += paragraph(describe_run(job, result), "Run       ");
  if (result.rl) {
    text += paragraph(describe_bound(result), "Bound     ") + '\n' + phase_table(result, style);
    text += "\nThe policy alone, in its update:";
  }
  text += '\n' + memory_table(result, style);
  return text;
}

}  // namespace

std::string report(const Job& job, const Estimate& result, Style style) {
  std::string text = describe_job(job) + '\n';
  text += result.serving ? served_plan_report(job, result, style)
                         : trained_plan_report(job, result, style);
  if (result.step_s > 0) text += '\n' + time_table(result, style);
  if (!result.notes.empty()) text += '\n' + describe_notes(result.notes);
  return text;
}

std::string to_text(const Job& job, const Estimate& result) {
  return report(complete(job), result, {});
}

}  // namespace autotune
