#include "fitting/runs.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "autotune/error.h"
#include "model/least_squares.h"
#include "search/resolve.h"

namespace autotune {
namespace {

constexpr double kStiffness = 1e-3;
constexpr double kClockStiffness = 100;  // GPUs differ by a tenth; other guesses may be off by half
constexpr double kBandTail = 0.1;        // the share of runs on each side of step_s_range

// The negative log-likelihood of what became of the run. A few fail for reasons of their own.
double surprise(const Run& run, double oom_risk) {
  constexpr double kFlukes = 0.01;
  return -std::log(kFlukes + (1 - kFlukes) * (run.ran ? 1 - oom_risk : oom_risk));
}

}  // namespace

Step& RunFitter::Case::step_under(const RunFit& fit) {
  Calibration& calibration = problem.calibration;
  calibration.run = fit.common.run;
  calibration.stream = fit.common.stream;
  calibration.slack = fit.common.slack;
  const auto factor = fit.clock_factors.find(problem.cluster.gpu.name);
  if (factor != fit.clock_factors.end()) calibration.run.sustained_clock *= factor->second;
  priced->reprice();
  return priced->step();
}

StageMemory RunFitter::Case::measured_stage(const RunFit& fit) {
  if (run->memory_rank == "max") return worst_stage(fit);
  return step_under(fit).memory(run->memory_rank == "first" ? 0 : stages - 1);
}

StageMemory RunFitter::Case::worst_stage(const RunFit& fit) {
  const Step& step = step_under(fit);
  StageMemory worst;
  for (int stage = 0; stage < stages; ++stage) {
    const StageMemory memory = step.memory(stage);
    if (memory.required > worst.required) worst = memory;
  }
  return worst;
}

RunFitter::RunFitter(const std::vector<Run>& runs, const Curves& curves) {
  for (const Run& run : runs) {
    Case& added = cases_.emplace_back();
    added.run = &run;
    added.problem = {run.job.model, run.job.cluster, run.job.training,
                     curves.of(run.job.cluster.gpu)};
    try {
      const Resolved resolved = resolve_layout(added.problem, run.job.layout);
      added.stages = resolved.layout.pp;
      added.priced.emplace(added.problem, resolved.layout, resolved.split);
    } catch (const Error&) {
      cases_.pop_back();
    }
  }
}

std::vector<std::string> RunFitter::sources() const {
  std::set<std::string> names;
  for (const Case& each : cases_) names.insert(each.run->source);
  return {names.begin(), names.end()};
}

template <class Wanted, class ErrorOf>
void RunFitter::fit_to(const std::vector<Constant>& constants, const std::string& left_out,
                       Wanted wanted, ErrorOf error_of) {
  std::map<std::string, std::vector<Case*>> by_source;
  for (Case& each : cases_) {
    if (each.run->source != left_out && wanted(*each.run))
      by_source[each.run->source].push_back(&each);
  }
  const auto residuals = [&](std::vector<Residual>& list) {
    for (const auto& [source, cases] : by_source) {
      for (Case* each : cases)
        list.push_back({error_of(*each), 1.0 / static_cast<double>(cases.size())});
    }
  };
  fit_least_squares(constants, residuals, kStiffness);
}

RunFit RunFitter::fit(const std::string& left_out) {
  RunFit fit;
  std::vector<Constant> time = constants_of(fit.common, "run");
  const std::vector<Constant> slack = constants_of(fit.common, "slack");
  const auto under_pressure = std::find_if(slack.begin(), slack.end(), [](const Constant& c) {
    return c.name.starts_with("slack.least");
  });
  time.push_back(constants_of(fit.common, "stream").front());

  for (const Case& each : cases_) {
    if (each.run->source == left_out) continue;
    const auto [entry, added] = fit.clock_factors.emplace(each.problem.cluster.gpu.name, 1);
    if (added) time.push_back({entry->first, &entry->second, 0.7, 1.3, kClockStiffness});
  }

  fit_to(
      time, left_out, [](const Run& run) { return run.step_s > 0; },
      [&](Case& each) { return std::log(each.step_under(fit).time() / each.run->step_s); });
  fit_to(
      {under_pressure, slack.end()}, left_out,
      [](const Run& run) { return run.job.model.experts == 0; },
      [&](Case& each) {
        return surprise(*each.run, oom_risk(each.worst_stage(fit),
                                            static_cast<double>(each.problem.cluster.gpu.memory)));
      });
  fit_to(
      {slack.begin(), under_pressure}, left_out, [](const Run& run) { return run.reserved > 0; },
      [&](Case& each) { return std::log(each.measured_stage(fit).reserved / each.run->reserved); });
  fit_bands(fit, left_out);
  return fit;
}

void RunFitter::fit_bands(RunFit& fit, const std::string& left_out) {
  for (const bool moe : {false, true}) {
    std::map<std::string, std::vector<double>> by_source;
    for (Case& each : cases_) {
      const Run& run = *each.run;
      if (run.source == left_out || run.step_s == 0 || (run.job.model.experts > 0) != moe) continue;
      by_source[run.source].push_back(run.step_s / each.step_under(fit).time());
    }
    // A hundred percentiles of each source give all sources the same weight.
    std::vector<double> pooled;
    for (const auto& [source, ratios] : by_source) {
      for (int i = 0; i < 100; ++i) pooled.push_back(percentile(ratios, (i + 0.5) / 100));
    }
    ErrorBand& band = moe ? fit.common.moe_error : fit.common.dense_error;
    band.low = std::min(1.0, percentile(pooled, kBandTail));
    band.high = std::max(1.0, percentile(pooled, 1 - kBandTail));
  }
}

std::vector<double> RunFitter::time_ratios(const RunFit& fit, const std::string& source) {
  std::vector<double> ratios;
  for (Case& each : cases_) {
    if (each.run->source == source && each.run->step_s > 0) {
      ratios.push_back(each.step_under(fit).time() / each.run->step_s);
    }
  }
  return ratios;
}

}  // namespace autotune
