// The page of each kind of result.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "src/output/describe.h"
#include "src/output/difference.h"
#include "src/output/report/plan_view.h"
#include "src/output/reports.h"
#include "src/output/serving_report.h"

namespace autotune {
namespace {

constexpr std::ptrdiff_t kCurrentRow = 20;  // at the latest, so that a long list keeps it

constexpr std::size_t kMostCurves = 8;

struct Entry {
  std::string mark;  // short, for the plot and the table
  std::string name;
  const Job* job = nullptr;
  const Estimate* plan = nullptr;
  std::string verdict;
};

std::string title_of(const Job& job) {
  return fmt::format("{} on {} x {}",
                     job.model.name.empty() ? "A model" : shortened(job.model.name),
                     grouped(job.cluster.gpus), shortened(job.cluster.gpu.name));
}

Plot memory_against_time(const std::vector<Entry>& entries) {
  Plot plot{.x = {.title = "GiB that the fullest GPU needs", .limit_label = "capacity"},
            .y = {.title = "step, seconds"}};
  bool one_limit = true;
  for (std::size_t row = 0; row < entries.size(); ++row) {
    const Estimate* plan = entries[row].plan;
    if (plan == nullptr) continue;
    const double capacity = static_cast<double>(plan->capacity_bytes) / kGiB;
    one_limit = one_limit && (plot.marks.empty() || capacity == plot.x.limit);
    plot.x.limit = capacity;
    plot.marks.push_back(
        {row, static_cast<double>(plan->required_bytes) / kGiB, plan->step_s, entries[row].mark});
  }
  if (!one_limit) plot.x.limit = 0;
  return plot;
}

// A line for each of the first plans, over its batches.
Plot throughput_against(const std::vector<Entry>& entries, double LoadPoint::*latency, Axis axis) {
  Plot plot{.x = std::move(axis), .y = {.title = "output tokens a second on each GPU"}};
  for (std::size_t row = 0, lines = 0; row < entries.size() && lines < kMostCurves; ++row) {
    const Estimate* plan = entries[row].plan;
    if (plan == nullptr || !plan->serving || plan->serving->concurrency == 0) continue;
    ++lines;
    const std::string name = entries[row].mark + ": " + describe_sizes(plan->layout);
    const auto add = [&](const LoadPoint& point, bool faint) {
      plot.marks.push_back({row, point.*latency, per_gpu(point, plan->layout), "", name, faint});
    };
    for (const LoadPoint& point : plan->serving->curve) add(point, true);
    add(*plan->serving, false);
  }
  return plot;
}

std::vector<Plot> plan_plots(const std::vector<Entry>& entries) {
  const auto served = std::ranges::find_if(
      entries, [](const Entry& entry) { return entry.job->serving.has_value(); });
  if (served == entries.end()) return {memory_against_time(entries)};
  const Serving& serving = served->job->serving.value();
  return {throughput_against(entries, &LoadPoint::tpot_ms,
                             {"ms for each token", serving.max_tpot_ms, "target", true}),
          throughput_against(entries, &LoadPoint::ttft_ms,
                             {"ms to the first token", serving.max_ttft_ms, "target", true})};
}

std::string render_entries(Page page, const std::vector<Entry>& entries) {
  std::ranges::move(plan_plots(entries), std::back_inserter(page.plots));
  page.view = [&entries](std::size_t row) -> std::optional<PlanView> {
    if (row >= entries.size() || entries[row].plan == nullptr) return std::nullopt;
    const Entry& entry = entries[row];
    return view_of(*entry.job, *entry.plan, entry.name, entry.verdict);
  };
  return render(page);
}

std::string render_plans(const Job& job, std::vector<std::string> summary,
                         const std::vector<Entry>& entries) {
  std::vector<Estimate> plans;
  plans.reserve(entries.size());
  for (const Entry& entry : entries) plans.push_back(*entry.plan);
  Page page{.title = title_of(job), .summary = std::move(summary), .table = plan_table(job, plans)};
  for (std::size_t row = 0; row < entries.size(); ++row)
    page.table.rows[row].cells[0] = entries[row].mark;
  return render_entries(std::move(page), entries);
}

std::string against(const Job& job, const Estimate& plan, const Estimate& reference,
                    std::string_view subject, std::string_view other) {
  const std::string changes = describe_changes(job, reference.layout, plan.layout);
  return fmt::format("Against {}, {}{} {}.", other, subject,
                     changes.empty() ? "" : " (" + changes + ')', describe_gap(plan, reference));
}

std::vector<Entry> search_entries(const Job& job, const SearchResult& result) {
  const std::vector<Estimate>& plans = result.plans;
  std::vector<Entry> entries;
  for (const Estimate& plan : plans) {
    const std::string number = std::to_string(entries.size() + 1);
    entries.push_back({number, "Plan " + number, &job, &plan,
                       against(job, plan, plans.front(), "this one", "the best plan")});
  }
  if (!plans.empty()) {
    entries[0].verdict =
        plans.size() == 1 ? "" : against(job, plans[1], plans[0], "the runner-up", "this plan");
  }
  if (result.faster) {
    entries.push_back({"tight", "Faster, but tight", &job, &*result.faster,
                       against(job, *result.faster, plans.front(), "this one", "the best plan")});
  }
  if (result.closest) entries.push_back({"-", "The closest", &job, &*result.closest});
  if (result.current) {
    entries.insert(
        entries.begin() + std::min<std::ptrdiff_t>(std::ssize(entries), kCurrentRow),
        {"now", "The current layout", &job, &*result.current,
         plans.empty() ? ""
                       : against(job, *result.current, plans[0], "this one", "the best plan")});
  }
  return entries;
}

// The key with the most values runs along the plot, and the others tell its lines apart.
Plot sweep_plot(const SweepResult& result, const std::string& title, double Estimate::*figure) {
  std::vector<std::vector<std::string>> values(result.keys.size());
  for (const SweepPoint& point : result.points) {
    for (std::size_t key = 0; key < values.size(); ++key) {
      if (std::ranges::count(values[key], point.values[key]) == 0)
        values[key].push_back(point.values[key]);
    }
  }
  const auto longest =
      std::ranges::max_element(values, {}, [](const auto& list) { return list.size(); });
  const auto gpus = std::ranges::find(result.keys, "cluster.gpus");
  const bool by_gpus = gpus != result.keys.end() && values[gpus - result.keys.begin()].size() > 1;
  const std::ptrdiff_t along = by_gpus ? gpus - result.keys.begin() : longest - values.begin();

  Plot plot{.x = {.title = result.keys[along], .logarithmic = by_gpus},
            .y = {.title = title,
                  .logarithmic = by_gpus && figure != &Estimate::mfu && figure != &Estimate::cost}};
  if (!by_gpus) std::ranges::transform(values[along], std::back_inserter(plot.x.steps), shortened);
  for (std::size_t row = 0; row < result.points.size(); ++row) {
    const SweepPoint& point = result.points[row];
    if (!point.best || (*point.best).*figure == 0) continue;
    SweepPoint others{point.values};
    others.values.erase(others.values.begin() + along);
    const std::ptrdiff_t step =
        std::ranges::find(values[along], point.values[along]) - values[along].begin();
    plot.marks.push_back({row, static_cast<double>(by_gpus ? point.job.cluster.gpus : step),
                          (*point.best).*figure, "",
                          others.values.empty() ? " " : label_of(others)});
  }
  return plot;
}

std::vector<Plot> sweep_plots(const SweepResult& result) {
  Plot first = sweep_plot(result, "days", &Estimate::days);
  first.y.limit = result.days;
  first.y.limit_label = "deadline";
  if (first.marks.empty()) first = sweep_plot(result, "tokens a second", &Estimate::tokens_per_s);
  Plot second = sweep_plot(result, "cost", &Estimate::cost);
  if (second.marks.empty()) second = sweep_plot(result, "MFU", &Estimate::mfu);
  return {first, second};
}

}  // namespace

std::string to_html(const Job& job, const Estimate& result) {
  const Job whole = complete(job);
  return render_plans(whole, {"It " + describe_fit(result) + '.'},
                      {{"1", "The layout", &whole, &result}});
}

std::string to_html(const Job& job, const SearchResult& result) {
  const Job whole = complete(job);
  const std::string among = counted(result.candidates, "legal layout");
  std::vector<std::string> summary{
      result.plans.empty() ? fmt::format("{} among {}.", describe_failure(result), among)
                           : fmt::format("The best {} of {}.", result.plans.size(), among)};
  if (result.current && !result.plans.empty()) summary.push_back(describe_gain(result));
  for (const auto& [key, value, best] : result.suggestions) {
    summary.push_back(fmt::format("With {} = {}: {}, {}.", key, value, describe_sizes(best.layout),
                                  describe_speed(best)));
  }
  for (const Remedy& remedy : result.remedies) {
    summary.push_back(fmt::format("With {}: {} s a step; {}.", fmt::join(remedy.settings, " and "),
                                  significant(remedy.best.step_s), remedy.effect));
  }
  return render_plans(whole, std::move(summary), search_entries(whole, result));
}

std::string to_html(const Comparison& result) {
  const auto& [job, plan, other_job, other] = result;
  const std::string verdict = against(other_job, other, plan, "B", "A");
  return render_plans(job, {},
                      {{"A", "A", &job, &plan, verdict}, {"B", "B", &other_job, &other, verdict}});
}

std::string to_html(const SweepResult& result) {
  std::vector<Entry> entries;
  entries.reserve(result.points.size());
  for (const SweepPoint& point : result.points)
    entries.push_back(
        {label_of(point), label_of(point), &point.job, point.best ? &*point.best : nullptr});
  const auto first =
      std::ranges::find_if(entries, [](const Entry& entry) { return entry.plan != nullptr; });
  Page page{.title = fmt::format("The best plan for each {}", fmt::join(result.keys, " and ")),
            .plots = sweep_plots(result),
            .table = sweep_table(result),
            .chosen = result.answer.value_or(first - entries.begin())};
  if (result.days > 0) page.summary.push_back(describe_deadline(result));
  return render_entries(std::move(page), entries);
}

}  // namespace autotune
