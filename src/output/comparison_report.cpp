#include <fmt/format.h>

#include <cmath>

#include "model/core/quantities.h"
#include "src/output/describe.h"
#include "src/output/difference.h"
#include "src/output/fields.h"
#include "src/output/reports.h"
#include "src/output/table.h"

namespace autotune {
namespace {

std::vector<Column> side_by_side(const std::string& heading) {
  return {{heading, Align::left}, {"A"}, {"B"}, {"B - A"}};
}

Row compared(std::string_view name, double a, double b, int decimals, Tone tone = Tone::plain) {
  const bool same = std::abs(b - a) < 0.5 * std::pow(10, -decimals);
  return {
      {std::string(name), fmt::format("{:.{}f}", a, decimals), fmt::format("{:.{}f}", b, decimals),
       same ? "" : fmt::format("{:+.{}f}", b - a, decimals)},
      tone};
}

std::string compared_times(const Estimate& a, const Estimate& b, Style style) {
  std::vector<Row> rows;
  const double unit = a.serving ? 1e3 : 1;
  const auto others = time_parts(b);
  for (auto other = others.begin(); const auto& [name, a_s] : time_parts(a)) {
    const double b_s = other++->second;
    if (a_s != 0 || b_s != 0) rows.push_back(compared(name, unit * a_s, unit * b_s, 3));
  }
  rows.push_back(compared(a.serving ? "each token" : "step", unit * a.step_s, unit * b.step_s, 3,
                          Tone::strong));
  if (a.serving && b.serving) {
    rows.push_back(compared("first token", a.serving->ttft_ms, b.serving->ttft_ms, 3));
    rows.push_back(compared("requests", a.serving->concurrency, b.serving->concurrency, 0));
  }
  rows.push_back(compared("tokens/s", a.tokens_per_s, b.tokens_per_s, 0));
  if (a.days > 0 && b.days > 0) rows.push_back(compared("days", a.days, b.days, 1));
  if (a.cost > 0 && b.cost > 0) rows.push_back(compared("cost", a.cost, b.cost, 0));
  return table(side_by_side(a.serving ? "ms" : "seconds"), rows, style);
}

std::string compared_memory(const Estimate& plan, const Estimate& other, Style style) {
  const Stage& a = fullest_stage(plan);
  const Stage& b = fullest_stage(other);
  const auto row = [](std::string_view name, Bytes of_a, Bytes of_b, Tone tone) {
    return compared(name, static_cast<double>(of_a) / kGiB, static_cast<double>(of_b) / kGiB, 1,
                    tone);
  };
  std::vector<Row> rows;
  for (const auto& [name, part] : memory_kinds(plan))
    rows.push_back(row(name, a.memory.*part, b.memory.*part, Tone::plain));
  rows.push_back(row(kOutsidePeak, a.required_bytes - a.peak_allocated_bytes,
                     b.required_bytes - b.peak_allocated_bytes, Tone::plain));
  if (plan.rl) {  // its stages are the policy's
    rows.push_back(row("other models and phases", plan.required_bytes - a.required_bytes,
                       other.required_bytes - b.required_bytes, Tone::plain));
  }
  rows.push_back(row("needs", plan.required_bytes, other.required_bytes, Tone::strong));
  return table(side_by_side("GiB, fullest GPU"), rows, style);
}

std::string describe_side(std::string_view name, const Job& job, const Estimate& plan,
                          Style style) {
  return style.paint(plan.fits ? Tone::strong : Tone::bad,
                     paragraph(fmt::format("{} {}", name, describe_fit(plan)))) +
         describe_choices(job, plan) + '\n';
}

}  // namespace

std::string report(const Comparison& result, Style style) {
  const auto& [job, plan, other_job, other] = result;
  std::string text = describe_job(job) + '\n' + describe_side("A", job, plan, style);
  if (describe_job(other_job) != describe_job(job)) text += describe_job(other_job) + '\n';
  text += describe_side("B", other_job, other, style);
  text += paragraph(describe_changes(other_job, plan.layout, other.layout), "Changes   ");
  text += paragraph("B " + describe_gap(other, plan), "Step      ");
  text += describe_launch_changes(launch_changes(job, plan, other_job, other));
  return text + '\n' + compared_times(plan, other, style) + '\n' +
         compared_memory(plan, other, style);
}

std::string to_text(const Comparison& result) { return report(result, {}); }

}  // namespace autotune
