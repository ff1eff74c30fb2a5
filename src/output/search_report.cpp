#include <fmt/format.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>

#include "model/core/deepspeed_sizes.h"
#include "model/core/names.h"
#include "model/ranks/routing.h"
#include "src/output/describe.h"
#include "src/output/difference.h"
#include "src/output/fields.h"
#include "src/output/reports.h"
#include "src/output/rl_report.h"
#include "src/output/serving_report.h"

namespace autotune {
namespace {

std::string describe_recompute(const Layout& layout) {
  if (layout.recompute == Recompute::none || layout.recompute == Recompute::per_op)
    return std::string(name_of(layout.recompute));
  if (layout.recompute == Recompute::full) return counted(layout.recompute_layers, "layer");
  std::string modules = join_modules(layout.recompute_modules);
  std::ranges::replace(modules, ',', ' ');
  return modules;
}

// What sets a plan apart from the best one, beyond the table's columns.
std::vector<std::string> differences(const Estimate& plan, const Layout& best) {
  const Layout& layout = plan.layout;
  std::vector<std::string> found;
  const auto toggled = [&](bool Layout::*key, const std::string& name) {
    if (layout.*key != best.*key) found.push_back(layout.*key ? name : "no " + name);
  };
  if (layout.schedule != PipelineSchedule::one_f_one_b)
    found.emplace_back(name_of(layout.schedule));
  if (layout.tp > 1 && best.tp > 1) {
    toggled(&Layout::sequence_parallel, "sequence_parallel");
    toggled(&Layout::tp_overlap, "tp_overlap");
  }
  toggled(&Layout::dp_overlap, "dp_overlap");
  if (layout.cp > 1 && layout.cp_exchange != CpExchange::ring) {
    found.emplace_back(name_of(layout.cp_exchange));
  }
  if (layout.zero_stage != best.zero_stage) {
    found.push_back(fmt::format("zero_stage {}", layout.zero_stage));
  }
  if (layout.shard_size != best.shard_size) {
    found.push_back(layout.shard_size == 0 ? "no shard_size"
                                           : fmt::format("shard_size {}", layout.shard_size));
  }
  if (layout.zero_stage == 3) toggled(&Layout::reshard_after_forward, "resharding");
  if (layout.sync_each_batch) found.emplace_back("sync_each_batch");
  if (layout.ep > 1) toggled(&Layout::ep_overlap, "ep_overlap");
  toggled(&Layout::cuda_graphs, "cuda_graphs");
  const auto has_deepep = [](const Layout& each) { return each.dispatcher == Dispatcher::deepep; };
  if (layout.ep > 1 && has_deepep(layout) != has_deepep(best))
    found.push_back(fmt::format("{} dispatch", name_of(layout.dispatcher)));
  if (layout.offload != Offload::none) {
    found.push_back(fmt::format("offload {}, {} GiB on a host", name_of(layout.offload),
                                gib(plan.host_required_bytes)));
  }
  for (const DeepSpeedSize& size : kDeepSpeedSizes) {
    if (layout.*size.value == best.*size.value || !size.applies_to(layout)) continue;
    found.push_back(
        fmt::format("{} {}", size.name, abbreviated(static_cast<double>(layout.*size.value))));
  }
  if (layout.order != best.order) found.push_back(printable(layout.order));
  return found;
}

bool is_same_plan(const Estimate& plan, const Estimate& other) {
  return plan.layout == other.layout &&
         (!plan.rl || !other.rl || plan.rl->settings == other.rl->settings);
}

bool is_routed(const Estimate& plan) { return plan.expert_imbalance > 0; }

std::string describe_survival(const Job& job, const Estimate& plan) {
  const double survives = plan.survives_imbalance;
  if (!is_routed(plan) || survives == worst_imbalance(job.model, plan.layout.ep)) return "any";
  return survives == 0 ? "none" : fmt::format("{:.2f}", survives);
}

std::string describe_faster(const Job& job, const SearchResult& result, Style style) {
  if (!result.faster) return {};
  const Estimate& plan = *result.faster;
  return '\n' + style.paint(Tone::warning, "Faster, but tight") + '\n' +
         describe_layout(job, plan.layout) +
         paragraph(fmt::format(
             "It takes {} s a step, {} less than the best plan. It {}.", significant(plan.step_s),
             percent(1 - plan.step_s / result.plans.front().step_s), describe_fit(plan)));
}

Table rl_table(const Job& job, const std::vector<Estimate>& plans) {
  Table all{.columns = {{"#"}, {"step s"}, {"tokens/s"}, {"peak GiB"}, {""}}};
  std::ranges::move(rl_columns(job), std::back_inserter(all.columns));
  all.columns.push_back({"trainer; recompute", Align::left});
  for (const Estimate& plan : plans) {
    Row row{{std::to_string(all.rows.size() + 1), significant(plan.step_s),
             grouped(std::llround(plan.tokens_per_s)), gib(plan.required_bytes),
             plan.tight ? "tight" : ""},
            plan.tight ? Tone::warning : Tone::plain};
    std::ranges::move(rl_cells(job, plan.rl.value()), std::back_inserter(row.cells));
    row.cells.push_back(fmt::format("{}, micro {}; {}", describe_sizes(plan.layout),
                                    plan.layout.micro_batch, describe_recompute(plan.layout)));
    for (const std::string& difference : differences(plan, plans.front().layout))
      row.cells.back() += "; " + difference;
    all.rows.push_back(std::move(row));
  }
  return all;
}

std::string describe_phases(const Estimate& plan, Style style) {
  if (!plan.rl) return {};
  return '\n' + phase_table(plan, style) + paragraph(describe_bound(plan));
}

std::string describe_plans(const Job& job, const SearchResult& result, Style style) {
  const Estimate& best = result.plans.front();
  std::string text = paragraph(fmt::format("The best {} of {}:", result.plans.size(),
                                           counted(result.candidates, "legal layout")));
  const Table plans = plan_table(job, result.plans);
  text += '\n' + table(plans.columns, plans.rows, style);
  if (job.serving) {
    text += paragraph(
        "Each runs its load, or else the best one that fits and meets the targets. Times are to "
        "the first token and for each later one; tokens are output.");
    return text + '\n' + style.paint(Tone::strong, "Best plan") + '\n' +
           served_plan_report(job, best, style) + describe_notes(best.notes);
  }
  std::string legend = fmt::format("Peak is all that the fullest GPU needs of its {} GiB.",
                                   gib(best.capacity_bytes));
  if (std::ranges::any_of(result.plans, &Estimate::tight)) {
    legend += " A tight plan has more than a 2% risk of running out, and comes after the others.";
  }
  if (!job.rl && std::ranges::any_of(result.plans, is_routed))
    legend += " Survives is the largest expert imbalance at which a plan fits.";
  text += paragraph(legend);
  text += '\n' + style.paint(Tone::strong, "Best plan") + '\n';
  return text + describe_choices(job, best) + describe_phases(best, style) +
         paragraph(describe_run(job, best)) + describe_notes(best.notes) +
         describe_faster(job, result, style);
}

std::string describe_overflow(const Job& job, const SearchResult& result, Style style) {
  std::string text = style.paint(Tone::bad, describe_failure(result)) +
                     fmt::format(" among {}.\n", counted(result.candidates, "legal layout"));
  if (!result.closest) return text;
  const Estimate& closest = *result.closest;
  if (job.serving)
    return text + "The closest:\n\n" + served_plan_report(job, closest, style) +
           describe_notes(closest.notes);
  const bool on_host = !job.rl && closest.required_bytes <= closest.capacity_bytes;
  text += paragraph("The one that needs the least memory " +
                    (on_host ? "fits the GPU, but not the host" : describe_fit(closest)) + '.');
  text += '\n' + describe_choices(job, closest) + '\n' +
          (job.rl ? phase_table(closest, style) : memory_table(closest, style));
  if (!closest.notes.empty()) text += '\n' + describe_notes(closest.notes);
  return text;
}

std::string suggestion_table(const Job& job, const std::vector<Suggestion>& suggestions,
                             Style style) {
  std::vector<Column> columns =
      job.serving ? load_columns() : std::vector<Column>{{"step s"}, {"tokens/s"}, {"MFU"}};
  columns.insert(columns.begin(), {"change", Align::left});
  columns.insert(columns.end(), {{"peak GiB"}, {"best layout", Align::left}});
  std::vector<Row> rows;
  for (const auto& [key, value, best] : suggestions) {
    std::vector<std::string> cells =
        best.serving ? load_cells(*best.serving, best.layout)
                     : std::vector{significant(best.step_s),
                                   grouped(std::llround(best.tokens_per_s)), percent(best.mfu)};
    cells.insert(cells.begin(), fmt::format("--set {}={}", key, value));
    cells.push_back(gib(best.required_bytes));
    cells.push_back(describe_sizes(best.layout) +
                    (best.rl ? "; " + describe_placement(best.rl->settings) : ""));
    rows.push_back({std::move(cells)});
  }
  return table(columns, rows, style);
}

std::string remedy_list(const std::vector<Remedy>& remedies) {
  std::string text;
  for (const auto& [settings, changes_training, effect, best] : remedies) {
    text += fmt::format("  --set {}\n", fmt::join(settings, " \\\n  --set "));
    text += fmt::format("      {} s a step in {} GiB. {}\n", significant(best.step_s),
                        gib(best.required_bytes),
                        changes_training ? "It changes the training:\n      " + effect + '.'
                                         : "The training stays the same.");
  }
  return text;
}

std::string describe_current(const Job& job, const SearchResult& result, Style style) {
  if (!result.current) return {};
  const Layout& from = result.current->layout;
  std::string text = '\n' + style.paint(Tone::strong, "Against the current layout") + '\n';
  if (result.plans.empty()) return text + paragraph("It " + describe_fit(*result.current) + '.');
  const Estimate& best = result.plans.front();
  text += paragraph(describe_gain(result));
  if (is_same_plan(best, *result.current)) return text;
  return text + paragraph(describe_gap(best, *result.current), "Step      ") +
         paragraph(describe_changes(job, from, best.layout), "Changes   ") +
         describe_launch_changes(launch_changes(job, *result.current, job, best));
}

}  // namespace

Table plan_table(const Job& job, const std::vector<Estimate>& plans) {
  if (job.serving) return serving_table(job, plans);
  if (job.rl) return rl_table(job, plans);
  std::vector<std::pair<std::string, int Layout::*>> sizes{{"tp", &Layout::tp},
                                                           {"cp", &Layout::cp},
                                                           {"pp", &Layout::pp},
                                                           {"vpp", &Layout::vpp},
                                                           {"dp", &Layout::dp}};
  if (job.model.experts > 0) {
    sizes.emplace_back("ep", &Layout::ep);
    sizes.emplace_back("etp", &Layout::etp);
  }
  sizes.emplace_back("micro", &Layout::micro_batch);

  std::vector<Column> columns{{"#"}, {"step s"}, {"tokens/s"}, {"MFU"}, {"peak GiB"}, {""}};
  for (const auto& [name, size] : sizes) columns.push_back({name});
  const bool routed = std::ranges::any_of(plans, is_routed);
  if (routed) columns.push_back({"survives"});
  columns.push_back({"recompute", Align::left});

  std::vector<Row> rows;
  for (const Estimate& plan : plans) {
    Row row{{std::to_string(rows.size() + 1), significant(plan.step_s),
             grouped(std::llround(plan.tokens_per_s)), percent(plan.mfu), gib(plan.required_bytes),
             plan.tight ? "tight" : ""},
            plan.tight ? Tone::warning : Tone::plain};
    for (const auto& [name, size] : sizes) row.cells.push_back(std::to_string(plan.layout.*size));
    if (routed) row.cells.push_back(describe_survival(job, plan));
    row.cells.push_back(describe_recompute(plan.layout));
    for (const std::string& difference : differences(plan, plans.front().layout)) {
      row.cells.back() += "; " + difference;
    }
    rows.push_back(row);
  }
  return {columns, rows};
}

std::string describe_failure(const SearchResult& result) {
  return result.closest && result.closest->fits ? "Nothing meets the targets" : "Nothing fits";
}

std::string describe_gain(const SearchResult& result) {
  const Estimate& best = result.plans.at(0);
  const Estimate& current = result.current.value();
  if (is_same_plan(best, current)) return "The current layout is the best plan.";
  if (current.tokens_per_s == 0) return "The current layout " + describe_fit(current) + '.';
  std::string text = fmt::format("The best plan is {:.2f} times as fast as the current layout: ",
                                 best.tokens_per_s / current.tokens_per_s);
  text += best.serving ? fmt::format("{:.0f} tokens/s, against {:.0f}.", best.tokens_per_s,
                                     current.tokens_per_s)
                       : fmt::format("{} s a step, against {} s.", significant(best.step_s),
                                     significant(current.step_s));
  if (!current.fits) text += " By our count the current layout " + describe_fit(current) + '.';
  return text;
}

std::string report(const Job& job, const SearchResult& result, Style style) {
  const bool fits = !result.plans.empty();
  std::string text = describe_job(job) + '\n';
  text += fits ? describe_plans(job, result, style) : describe_overflow(job, result, style);
  text += describe_current(job, result, style);
  if (!result.suggestions.empty()) {
    text += result.needs_offload ? "\nAny one of these would fit without offload:\n"
            : fits && !job.rl    ? "\nA nearby job uses its GPUs much better:\n"
                                 : "\nAny one of these would fit:\n";
    text += suggestion_table(job, result.suggestions, style);
  }
  if (!result.remedies.empty()) {
    const bool offloads = result.remedies.front().best.layout.offload != Offload::none;
    text += fmt::format("\nOn these GPUs, each of these fits{}:\n{}",
                        job.rl     ? ""
                        : offloads ? " with offload"
                                   : " without offload",
                        remedy_list(result.remedies));
  }
  return text;
}

}  // namespace autotune
