// Predicted beside measured, for a person.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "autotune/autotune.h"
#include "autotune/calibrate.h"
#include "model/core/names.h"
#include "src/output/describe.h"
#include "src/output/table.h"

namespace autotune {
namespace {

constexpr double kLeastShownMove = 0.005;

std::string layout_in_short(const Layout& layout) {
  std::string text = fmt::format("{}, micro {}", describe_sizes(layout), layout.micro_batch);
  if (layout.recompute != Recompute::none)
    text += fmt::format(", recompute {}", name_of(layout.recompute));
  return text;
}

std::string measured_time(const RunRecord& record) {
  if (record.outcome == RunEnding::out_of_memory) return "no memory";
  if (record.outcome == RunEnding::crashed) return "crashed";
  if (record.outcome == RunEnding::hung) return "hung";
  return record.measured.step_s == 0 ? "-" : significant(record.measured.step_s);
}

std::string runs_table(const std::vector<ReviewedRun>& runs) {
  std::vector<Row> rows;
  bool any_reserved = false;
  for (const ReviewedRun& run : runs) {
    const RunFigures& measured = run.record.measured;
    const bool reserved = measured.peak_allocated_bytes == 0 && measured.peak_reserved_bytes > 0;
    const auto peak = [reserved](const RunFigures& figures) {
      const Bytes bytes = reserved ? figures.peak_reserved_bytes : figures.peak_allocated_bytes;
      return bytes == 0 ? "-" : gib(bytes);
    };
    any_reserved |= reserved;
    rows.push_back({{std::to_string(rows.size() + 1), measured_time(run.record),
                     significant(run.predicted.step_s), significant(run.calibrated.step_s),
                     peak(measured) + (reserved ? "*" : ""), peak(run.predicted),
                     peak(run.calibrated), layout_in_short(run.record.layout)}});
  }
  const std::vector<Column> columns{
      {"#"},         {"step s"},     {"predicted"},          {"calibrated"}, {"allocated GiB"},
      {"predicted"}, {"calibrated"}, {"layout", Align::left}};
  return table(columns, rows, {}) + (any_reserved ? "* reserved, and not allocated\n" : "");
}

std::string describe_outlier(const ReviewedRun& run) {
  return fmt::format("{} took {} times as long as predicted{}",
                     run.likely_fault ? "A likely fault: it" : "It",
                     significant(run.record.measured.step_s / run.predicted.step_s),
                     run.set_aside ? ", so its time is not learned from."
                                   : ". So did other runs, and the factors follow them.");
}

// A table's row is named only where there is something to say of it.
std::string run_remarks(const std::vector<ReviewedRun>& runs) {
  std::string text;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const ReviewedRun& run = runs[i];
    const RunRecord& record = run.record;
    if (record.steps == 0 && record.notes.empty() && !run.likely_fault && !run.set_aside) continue;
    const std::string steps =
        record.steady_steps == 0 ? "" : ", " + counted(record.steady_steps, "steady step");
    text += paragraph(record.source + steps, fmt::format("{}: ", i + 1));
    if (run.likely_fault || run.set_aside) text += paragraph(describe_outlier(run), "   ");
    for (const std::string& cause : run.causes) text += paragraph(cause, "   - ");
    for (const std::string& note : record.notes) text += paragraph(note, "   ");
  }
  return text.empty() ? text : '\n' + text;
}

std::string describe_factors(const CalibrateResult& result) {
  if (result.learned_from == 0) return "Nothing was learned from these runs.\n";
  std::vector<std::string> factors;
  for (const auto& [name, factor] : result.factors) {
    if (std::abs(factor - 1) >= kLeastShownMove)
      factors.push_back(fmt::format("{} {:.2f}", name, factor));
  }
  if (factors.empty()) factors.emplace_back("all stay at 1");
  return paragraph(fmt::format("Factors for {} from {}; above 1 is slower, or more memory: {}.",
                               result.gpu, counted(result.learned_from, "run"),
                               fmt::join(factors, ", ")));
}

std::string next_table(const TuneResult& result) {
  std::vector<Row> rows;
  for (const auto& [plan, chance] : result.next) {
    rows.push_back({{std::to_string(result.calibration.runs.size() + rows.size() + 1),
                     significant(plan.step_s), gib(plan.required_bytes), percent(chance),
                     layout_in_short(plan.layout)}});
  }
  return "Next, if each runs as predicted:\n" +
         table({{"#"}, {"step s"}, {"needs GiB"}, {"chance to win"}, {"layout", Align::left}}, rows,
               {});
}

}  // namespace

std::string to_text(const CalibrateResult& result) {
  return runs_table(result.runs) + run_remarks(result.runs) + '\n' + describe_factors(result) +
         describe_notes(result.notes);
}

std::string to_text(const Job& job, const TuneResult& result) {
  const std::vector<ReviewedRun>& runs = result.calibration.runs;
  std::string text = runs.empty() ? "" : to_text(result.calibration) + '\n';
  if (result.best) {
    const RunRecord& best = runs.at(*result.best).record;
    text +=
        fmt::format("Trial {} is the fastest, at {} s a step.\n{}\n", *result.best + 1,
                    significant(best.measured.step_s), describe_layout(complete(job), best.layout));
  }
  if (!result.next.empty()) return text + next_table(result);
  return text + (result.best ? "No other layout is likely to win by 1%.\n"
                             : "No layout is left that is likely to fit.\n");
}

}  // namespace autotune
