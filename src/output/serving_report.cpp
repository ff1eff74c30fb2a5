#include "src/output/serving_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/core/names.h"
#include "src/output/describe.h"

namespace autotune {
namespace {

std::string curve_table(const Estimate& plan, Style style) {
  const ServingFigures& figures = plan.serving.value();
  std::vector<LoadPoint> points = figures.curve;
  std::erase_if(points,
                [&](const LoadPoint& point) { return point.concurrency == figures.concurrency; });
  points.insert(std::ranges::upper_bound(points, figures.concurrency, {}, &LoadPoint::concurrency),
                figures);
  std::vector<Column> columns = load_columns();
  columns.push_back({"", Align::left});
  std::vector<Row> rows;
  for (const LoadPoint& point : points) {
    const bool chosen = point.concurrency == figures.concurrency;
    rows.push_back({load_cells(point, plan.layout), chosen ? Tone::strong : Tone::plain});
    rows.back().cells.emplace_back(chosen ? "<- this plan" : "");
  }
  return table(columns, rows, style);
}

std::string describe_limits(const Serving& serving) {
  std::string text;
  if (serving.max_model_len > 0) text = counted(serving.max_model_len, "token") + " a request";
  if (serving.max_prefill_tokens > 0) {
    text += text.empty() ? counted(serving.max_prefill_tokens, "token")
                         : ", " + grouped(serving.max_prefill_tokens);
    text += " a step";
  }
  return fmt::format("at most {}{}{} a replica", text, text.empty() ? "" : " and ",
                     counted(serving.max_batch, "request"));
}

// What the layout has settled, where the job's own line does not say it.
std::string describe_settled(const Serving& asked, const Serving& settings) {
  std::string text;
  if (settings.memory_fraction != asked.memory_fraction)
    text += fmt::format("; memory fraction {:g}", settings.memory_fraction);
  if (settings.max_prefill_tokens != asked.max_prefill_tokens)
    text += fmt::format("; {} a step", counted(settings.max_prefill_tokens, "token"));
  return text;
}

std::string describe_cache(const Job& job, const Estimate& plan) {
  const ServingFigures& figures = plan.serving.value();
  return fmt::format(
      "{} of {} on each replica, and {} in all; {} bytes a token on the fullest GPU; {} at once{}",
      counted(figures.kv_blocks, "block"), counted(figures.settings.block_size, "token"),
      counted(figures.kv_tokens, "token"), grouped(figures.kv_bytes_per_token),
      counted(figures.max_concurrency, "request"),
      describe_settled(job.serving.value(), figures.settings));
}

}  // namespace

double per_gpu(const LoadPoint& point, const Layout& layout) {
  return point.output_tokens_per_s / layout.tp / layout.pp / layout.dp;
}

std::vector<Column> load_columns() {
  return {{"requests"}, {"first ms"}, {"each ms"}, {"tokens/s"}, {"per GPU"}};
}

std::vector<std::string> load_cells(const LoadPoint& point, const Layout& layout) {
  if (point.concurrency == 0) return std::vector<std::string>(load_columns().size());
  return {grouped(point.concurrency), significant(point.ttft_ms), significant(point.tpot_ms),
          grouped(std::llround(point.output_tokens_per_s)), significant(per_gpu(point, layout))};
}

std::string describe_serving(const Serving& serving) {
  std::string text = fmt::format("{}, {} weights, {} cache", name_of(serving.engine),
                                 name_of(serving.weight_precision), name_of(serving.kv_precision));
  if (serving.max_memory > 0) text += ", " + gib(serving.max_memory) + " GiB";
  if (serving.memory_fraction > 0)
    text += fmt::format(", memory fraction {:g}", serving.memory_fraction);
  text += fmt::format("; {}; {} in and {} out, {} batches", describe_limits(serving),
                      counted(serving.input_tokens, "token"), grouped(serving.output_tokens),
                      serving.static_batch ? "static" : "continuous");
  if (serving.reserved_memory > 0) text += "; " + gib(serving.reserved_memory) + " GiB reserved";
  if (serving.max_ttft_ms > 0)
    text += fmt::format("; first token within {:g} ms", serving.max_ttft_ms);
  if (serving.max_tpot_ms > 0)
    text += fmt::format("; each later one within {:g} ms", serving.max_tpot_ms);
  return text;
}

std::string describe_load(const Estimate& plan) {
  const ServingFigures& figures = plan.serving.value();
  if (figures.concurrency == 0) return "not one request fits";
  std::string text = fmt::format(
      "{} at once, {} ms to the first token and {} ms for each later one, {} output tokens/s",
      counted(figures.concurrency, "request"), significant(figures.ttft_ms),
      significant(figures.tpot_ms), grouped(std::llround(figures.output_tokens_per_s)));
  if (figures.cost_per_million_tokens > 0)
    text += ", at a cost of " + significant(figures.cost_per_million_tokens) + " a million";
  return figures.meets_targets ? text : text + ", which misses a target";
}

Table serving_table(const Job& job, const std::vector<Estimate>& plans) {
  Table all{load_columns()};
  all.columns.insert(all.columns.begin(), {"#"});
  all.columns.insert(all.columns.end(), {{"KV tokens"}, {"tp"}, {"pp"}, {"dp"}});
  if (job.model.experts > 0) all.columns.push_back({"ep"});
  for (const Estimate& plan : plans) {
    const Layout& layout = plan.layout;
    std::vector<std::string> cells = load_cells(plan.serving.value(), layout);
    cells.insert(cells.begin(), std::to_string(all.rows.size() + 1));
    cells.push_back(grouped(plan.serving.value().kv_tokens));
    for (const int size : {layout.tp, layout.pp, layout.dp, layout.ep})
      cells.push_back(std::to_string(size));
    cells.resize(all.columns.size());
    all.rows.push_back({cells});
  }
  return all;
}

std::string served_plan_report(const Job& job, const Estimate& plan, Style style) {
  const ServingFigures& figures = plan.serving.value();
  std::string text = describe_layout(job, plan.layout) + '\n';
  text +=
      style.paint(plan.fits ? Tone::plain : Tone::bad, paragraph(describe_fit(plan), "Memory    "));
  text += paragraph(describe_cache(job, plan), "Cache     ");
  text += style.paint(figures.meets_targets ? Tone::plain : Tone::bad,
                      paragraph(describe_load(plan), "Load      "));
  if (figures.concurrency > 0) text += '\n' + curve_table(plan, style);
  return text + '\n' + memory_table(plan, style);
}

}  // namespace autotune
