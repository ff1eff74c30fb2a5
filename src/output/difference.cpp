#include "src/output/difference.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "src/formats/export/shell.h"
#include "src/output/describe.h"
#include "src/output/export_plan.h"
#include "src/output/fields.h"
#include "src/output/rl_report.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::size_t kNamedCauses = 4;
constexpr double kLeastNamedShare = 5e-4;  // of the step

std::string largest_causes(const Estimate& plan, const Estimate& reference) {
  std::vector<std::pair<double, std::string_view>> gaps;
  const auto others = time_parts(reference);
  for (auto other = others.begin(); const auto& [name, seconds] : time_parts(plan)) {
    const double gap_s = seconds - other++->second;
    if (std::abs(gap_s) > kLeastNamedShare * reference.step_s) gaps.emplace_back(gap_s, name);
  }
  std::ranges::stable_sort(gaps, {}, [](const auto& gap) { return -std::abs(gap.first); });
  gaps.resize(std::min(gaps.size(), kNamedCauses));
  std::string text;
  for (const auto& [gap_s, name] : gaps) {
    text += fmt::format("{} {} {}{} {}", text.empty() ? ":" : ",", name, gap_s > 0 ? "+" : "",
                        significant(plan.serving ? 1e3 * gap_s : gap_s), plan.serving ? "ms" : "s");
  }
  return text;
}

std::vector<std::string> entries_of(const Launch& launch) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : launch.environment)
    entries.push_back(name + '=' + shell_quote(value));
  for (const std::string& argument : launch.arguments) {
    if (argument.starts_with("--") || entries.empty()) {
      entries.push_back(shell_quote(argument));
    } else {
      entries.back() += ' ' + shell_quote(argument);
    }
  }
  if (launch.to == ExportTarget::megatron || launch.to == ExportTarget::vllm ||
      launch.to == ExportTarget::sglang) {
    return entries;
  }
  entries.resize(launch.to == ExportTarget::trainer ? 0 : launch.environment.size());
  for (std::string_view line : split_at(launch.text, '\n')) {
    if (line.ends_with(',')) line.remove_suffix(1);
    if (line.size() > 1 && !line.starts_with('#')) entries.emplace_back(line);
  }
  return entries;
}

std::vector<std::string> missing_from(const std::vector<std::string>& others,
                                      std::vector<std::string> entries) {
  const std::set<std::string> known(others.begin(), others.end());
  std::erase_if(entries, [&](const std::string& entry) { return known.contains(entry); });
  return entries;
}

}  // namespace

const Stage& fullest_stage(const Estimate& plan) {
  return *std::ranges::max_element(plan.stages, {}, &Stage::required_bytes);
}

std::string describe_changes(const Job& job, const Layout& from, const Layout& to) {
  std::vector<std::string> before;
  for_each_key(from, [&](std::string_view /*key*/, const auto& value) {
    before.push_back(fmt::format("{}", value));
  });
  std::vector<std::string> changes;
  auto old = before.begin();
  for_each_key(to, [&](std::string_view key, const auto& value) {
    const std::string was = *old++;
    const std::string is = fmt::format("{}", value);
    const bool follows = key == "pipeline_layout" && (from.pp != to.pp || from.vpp != to.vpp);
    if (was == is || follows || !has_effect(key, job, to)) return;
    changes.push_back(fmt::format("{} {} -> {}", key, was.empty() ? "none" : was, is));
  });
  return fmt::format("{}", fmt::join(changes, ", "));
}

std::string describe_gap(const Estimate& plan, const Estimate& reference) {
  if (plan.step_s == 0 || reference.step_s == 0) return describe_fit(plan);
  const double ratio = plan.step_s / reference.step_s;
  std::string text = std::abs(ratio - 1) < kLeastNamedShare ? "takes as long"
                     : ratio > 1 ? fmt::format("takes {} longer", percent(ratio - 1))
                                 : fmt::format("takes {} less time", percent(1 - ratio));
  if (plan.serving && reference.serving) {
    text = fmt::format("serves {} of the tokens, with {} at once against {}, and for each token {}",
                       percent(plan.tokens_per_s / reference.tokens_per_s),
                       counted(plan.serving->concurrency, "request"),
                       grouped(reference.serving->concurrency), text);
  }
  text += largest_causes(plan, reference);
  if (!plan.fits) return text + "; it does not fit";
  if (plan.oom_risk > reference.oom_risk + kLeastNamedShare) {
    text += fmt::format("; its risk of running out of memory is {}, against {}",
                        percent(plan.oom_risk), percent(reference.oom_risk));
  }
  return text;
}

LaunchChanges launch_changes(const Job& job, const Estimate& from, const Job& other,
                             const Estimate& to) {
  if (job.source && job.source->editable) return {};  // its own file's changes are shown
  try {
    const std::vector<std::string> before =
        entries_of(own_launch(as_planned(job, from), from.layout));
    const std::vector<std::string> after = entries_of(own_launch(as_planned(other, to), to.layout));
    return {missing_from(after, before), missing_from(before, after)};
  } catch (const Error&) {
    return {};
  }
}

std::string describe_launch_changes(const LaunchChanges& changes) {
  const auto list = [](std::string_view label, std::vector<std::string> entries) {
    for (std::string& entry : entries) entry = printable(entry);
    return hang(label, fill(entries, kColumns - label.size()));
  };
  return list("Remove    ", changes.removed) + list("Add       ", changes.added);
}

}  // namespace autotune
