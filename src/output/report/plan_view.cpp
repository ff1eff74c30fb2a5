#include "src/output/report/plan_view.h"

#include <fmt/format.h>

#include <cmath>

#include "model/rules/speedups.h"
#include "model/step/priced_layout.h"
#include "serving/replica.h"
#include "src/output/describe.h"
#include "src/output/export_plan.h"
#include "src/output/fields.h"
#include "src/output/reports.h"
#include "src/output/rl_report.h"
#include "src/store/problem.h"

namespace autotune {
namespace {

constexpr double kMostViewedPasses = 4e5;

Labelled figures_of(const Estimate& plan) {
  Labelled figures{{significant(plan.step_s) + " s",
                    fmt::format("a step, likely {} to {}", significant(plan.step_s_range[0]),
                                significant(plan.step_s_range[1]))},
                   {grouped(std::llround(plan.tokens_per_s)), "tokens a second"},
                   {percent(plan.mfu), "MFU"},
                   {gib(plan.required_bytes) + " GiB",
                    fmt::format("of {}; {} risk of running out", gib(plan.capacity_bytes),
                                percent(plan.oom_risk))}};
  if (plan.days > 0) figures.emplace_back(significant(plan.days), "days");
  if (plan.cost > 0) figures.emplace_back(abbreviated(plan.cost), "cost");
  return figures;
}

Labelled served_figures(const ServingFigures& figures) {
  Labelled all{{grouped(std::llround(figures.output_tokens_per_s)), "output tokens a second"},
               {significant(figures.ttft_ms) + " ms", "to the first token"},
               {significant(figures.tpot_ms) + " ms", "for each later one"},
               {grouped(figures.concurrency),
                fmt::format("requests at once; {} fit", grouped(figures.max_concurrency))}};
  if (figures.concurrency == 0) all.clear();
  all.emplace_back(grouped(figures.kv_tokens), "tokens of cache");
  return all;
}

Bars memory_bars(const Estimate& plan) {
  Bars bars{.title = plan.rl ? "The policy's own memory in an update, GiB on one GPU"
                             : "Each stage's memory, GiB on one GPU",
            .limit = static_cast<double>(plan.capacity_bytes) / kGiB};
  for (const auto& [name, part] : memory_kinds(plan)) bars.parts.emplace_back(name);
  bars.parts.emplace_back(kOutsidePeak);
  for (const Stage& stage : plan.stages) {
    std::vector<double>& row = bars.rows.emplace_back();
    for (const auto& [name, part] : memory_kinds(plan))
      row.push_back(static_cast<double>(stage.memory.*part) / kGiB);
    row.push_back(static_cast<double>(stage.required_bytes - stage.peak_allocated_bytes) / kGiB);
  }
  return bars;
}

Bars time_bars(const Estimate& plan) {
  Bars bars{.title = plan.serving ? "A token's time by cause, ms"
                     : plan.rl    ? "The step's time by phase, seconds"
                                  : "The step's time by cause, seconds",
            .rows = {{}}};
  for (const auto& [name, seconds] : time_parts(plan)) {
    if (seconds <= 0) continue;
    bars.parts.emplace_back(name);
    bars.rows.front().push_back((plan.serving ? 1e3 : 1) * seconds);
  }
  return bars;
}

Labelled snippets_of(const Job& job, const Estimate& plan, std::vector<std::string>& notes) {
  Labelled snippets;
  try {
    const Launch launch = own_launch(as_planned(job, plan), plan.layout);
    const bool own = launch.to == ExportTarget::like;
    snippets.emplace_back("For " + (own ? job.source->file : export_target_name(launch.to)),
                          launch.text);
    if (!holds_notes(launch.to))
      notes.insert(notes.end(), launch.notes.begin(), launch.notes.end());
  } catch (const Error& error) {
    notes.push_back(std::string(error.what()) + '.');
  }
  snippets.emplace_back("For the job file", describe_choices(job, plan));
  return snippets;
}

std::vector<GroupView> group_views(const Job& job, const Layout& layout) {
  std::vector<GroupView> groups;
  const auto add = [&](const char* name, const Grid& grid, Axes varying) {
    const Placement placement = place(grid, varying, used_domain(job.cluster));
    if (placement.ranks == 1) return;
    groups.push_back({name, std::string(link_of(placement)), {grid.side(varying)}});
  };
  if (job.serving) {
    const Grid servers = server_grid(layout);
    add("tp", servers, axis::tp);
    add("pp", servers, axis::pp);
    add("ep", served_expert_grid(layout), axis::tp);
    return groups;
  }
  const Grid dense = dense_grid(layout);
  add("tp", dense, axis::tp);
  add("cp", dense, axis::cp);
  add("pp", dense, axis::pp);
  add("dp", dense, axis::dp);
  if (job.model.experts > 0) {
    const Grid experts = expert_grid(layout);
    add("ep", experts, axis::ep);
    add("etp", experts, axis::tp);
    add("edp", experts, axis::dp);
  }
  return groups;
}

}  // namespace

PlanView view_of(const Job& job, const Estimate& plan, std::string_view name, std::string verdict) {
  const Layout& layout = plan.layout;
  PlanView view{.title = fmt::format("{}: {}", name, describe_sizes(layout)),
                .fits = plan.fits,
                .figures = plan.serving ? served_figures(*plan.serving) : figures_of(plan),
                .job = job_lines(job),
                .verdict = std::move(verdict),
                .notes = plan.notes,
                .memory = memory_bars(plan),
                .time = time_bars(plan),
                .gpus = job.cluster.gpus,
                .gpus_per_node = job.cluster.gpus_per_node,
                .groups = group_views(job, layout)};
  view.snippets = snippets_of(job, plan, view.notes);
  if (job.serving) return view;

  view.title += fmt::format(", micro-batch {}", layout.micro_batch);
  if (plan.rl) {
    view.title += "; " + describe_placement(plan.rl->settings);
    view.gpus -= plan.rl->settings.rollout.gpus;
    view.phases = plan.rl->phases;
    view.bound = describe_bound(plan);
    return view;
  }
  const Problem problem = settled(problem_of(job), pin(layout));
  PricedLayout priced(problem, layout, parse_split(layout.pipeline_layout, problem.model));
  if (count_passes(priced.step().pipeline()) <= kMostViewedPasses) {
    view.timeline = timeline_of(priced.step());
  } else {
    view.notes.emplace_back("The step has too many passes for a timeline.");
  }
  return view;
}

}  // namespace autotune
