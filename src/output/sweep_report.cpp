#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "src/output/describe.h"
#include "src/output/fields.h"
#include "src/output/reports.h"
#include "src/output/rl_report.h"
#include "src/output/serving_report.h"

namespace autotune {
namespace {

constexpr double kLongestSweepBar = 50;

bool any_point_has(const SweepResult& result, double Estimate::*figure) {
  return std::ranges::any_of(result.points, [figure](const SweepPoint& point) {
    return point.best && (*point.best).*figure > 0;
  });
}

bool is_serving(const SweepResult& result) {
  return std::ranges::any_of(result.points,
                             [](const SweepPoint& point) { return point.job.serving.has_value(); });
}

// Days where they are known, since that is what a sweep is asked for.
std::string sweep_bars(const SweepResult& result, Style style) {
  const bool days = any_point_has(result, &Estimate::days);
  const auto figure = [days](const SweepPoint& point) {
    return !point.best ? 0 : days ? point.best->days : point.best->tokens_per_s;
  };
  const double most = figure(*std::ranges::max_element(result.points, {}, figure));
  std::vector<Row> rows;
  for (const SweepPoint& point : result.points) {
    if (!point.best) continue;
    const auto length =
        static_cast<std::size_t>(std::ceil(figure(point) / most * kLongestSweepBar));
    rows.push_back({{label_of(point), std::string(length, '#')}});
  }
  if (rows.size() < 2) return {};
  return '\n' + table({{""}, {days ? "days" : "tokens/s", Align::left}}, rows, style);
}

// A spreadsheet would run a cell that starts like a formula.
std::string csv_cell(const std::string& raw) {
  std::string text = printable(raw);
  if (text.find_first_of("=+-@") == text.find_first_not_of(' ') && !text.empty())
    text.insert(0, "'");
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::vector<std::pair<std::string, std::string>> csv_figures(const Estimate& plan, bool serves) {
  std::vector<std::pair<std::string, std::string>> cells;
  const auto add = [&cells](std::string_view name, const auto& value) {
    cells.emplace_back(name, fmt::format("{}", value));
  };
  if (serves) {
    const ServingFigures figures = plan.serving.value_or(ServingFigures{});
    add("concurrency", figures.concurrency);
    add("ttft_ms", figures.ttft_ms);
    add("tpot_ms", figures.tpot_ms);
    add("output_tokens_per_s", figures.output_tokens_per_s);
    add("kv_tokens", figures.kv_tokens);
    for_each_key(plan.layout, add, JobKind::serving);
    return cells;
  }
  add("step_s", plan.step_s);
  add("tokens_per_s", plan.tokens_per_s);
  add("mfu", plan.mfu);
  add("days", plan.days > 0 ? fmt::format("{}", plan.days) : "");
  add("cost", plan.cost > 0 ? fmt::format("{}", plan.cost) : "");
  add("required_bytes", plan.required_bytes);
  add("oom_risk", plan.oom_risk);
  for_each_key(plan.layout, add);
  return cells;
}

}  // namespace

std::string label_of(const SweepPoint& point) {
  return shortened(fmt::format("{}", fmt::join(point.values, ", ")));
}

Table sweep_table(const SweepResult& result) {
  const bool days = any_point_has(result, &Estimate::days);
  const bool cost = any_point_has(result, &Estimate::cost);
  Table all;
  for (const std::string& key : result.keys)
    all.columns.push_back({shortened(key.substr(key.find('.') + 1))});
  const std::vector<Column> figures =
      is_serving(result) ? load_columns()
                         : std::vector<Column>{{"step s"}, {"tokens/s"}, {"MFU"}, {"peak GiB"}};
  all.columns.insert(all.columns.end(), figures.begin(), figures.end());
  if (days) all.columns.push_back({"days"});
  if (cost) all.columns.push_back({"cost"});
  all.columns.push_back({"best layout", Align::left});

  for (const SweepPoint& point : result.points) {
    Row& row = all.rows.emplace_back();
    for (const std::string& value : point.values) row.cells.push_back(shortened(value));
    if (!point.best) {
      row.cells.resize(all.columns.size() - 1);
      row.cells.push_back(printable(point.reason));
      row.tone = Tone::bad;
      continue;
    }
    const Estimate& plan = *point.best;
    const std::vector<std::string> cells =
        plan.serving
            ? load_cells(*plan.serving, plan.layout)
            : std::vector{significant(plan.step_s), grouped(std::llround(plan.tokens_per_s)),
                          percent(plan.mfu), gib(plan.required_bytes)};
    row.cells.insert(row.cells.end(), cells.begin(), cells.end());
    if (days) row.cells.push_back(significant(plan.days));
    if (cost) row.cells.push_back(abbreviated(plan.cost));
    row.cells.push_back(describe_sizes(plan.layout) +
                        (plan.rl ? "; " + describe_placement(plan.rl->settings) : "") +
                        (plan.layout.offload == Offload::none ? "" : "; offload") +
                        (plan.tight ? "; tight" : ""));
    if (plan.tight) row.tone = Tone::warning;
  }
  return all;
}

std::string describe_deadline(const SweepResult& result) {
  if (result.days == 0) return {};
  if (!result.answer)
    return fmt::format("No point finishes in {:g} days; try more GPUs.", result.days);
  const SweepPoint& point = result.points.at(*result.answer);
  const Estimate& plan = point.best.value();
  return fmt::format(
      "The fewest GPUs that finish in {:g} days: {} x {}, in {} days (likely {} to {}).",
      result.days, grouped(point.job.cluster.gpus), shortened(point.job.cluster.gpu.name),
      significant(plan.days), significant(plan.days * plan.step_s_range[0] / plan.step_s),
      significant(plan.days * plan.step_s_range[1] / plan.step_s));
}

std::string report(const SweepResult& result, Style style) {
  const Table all = sweep_table(result);
  std::string text = table(all.columns, all.rows, style) + sweep_bars(result, style);
  if (result.days > 0) text += '\n' + paragraph(describe_deadline(result));
  return text;
}

std::string to_text(const SweepResult& result) { return report(result, {}); }

std::string to_csv(const SweepResult& result) {
  const bool serves = is_serving(result);
  std::string text = "format,model,";
  for (const std::string& key : result.keys)
    text += csv_cell(key == "model" ? "model.base" : key) + ',';
  for (const auto& [name, value] : csv_figures({}, serves)) text += name + ',';
  text += "reason\n";
  for (const SweepPoint& point : result.points) {
    text += fmt::format("{},{},", kResultFormat, csv_cell(point.job.model.name));
    for (const std::string& value : point.values) text += csv_cell(value) + ',';
    for (const auto& [name, value] : csv_figures(point.best.value_or(Estimate{}), serves))
      text += (point.best ? csv_cell(value) : "") + ',';
    text += csv_cell(point.reason) + '\n';
  }
  return text;
}

}  // namespace autotune
