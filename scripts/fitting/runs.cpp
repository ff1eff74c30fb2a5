#include "scripts/fitting/runs.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "autotune/autotune.h"
#include "model/fit/least_squares.h"
#include "model/step/uncertainty.h"
#include "search/resolve.h"
#include "src/job/catalog.h"

namespace autotune {
namespace {

constexpr double kStiffness = 1e-3;
constexpr double kClockStiffness = 25;  // GPUs differ by a tenth; other guesses may be off by half
constexpr double kQuantileScale =
    100;  // so that the fit, which softens small errors, keeps the kink
constexpr double kTenthPercentile = 1.28;  // in standard deviations
constexpr double kFewRuns = 5;             // a source with this many counts half
constexpr double kOffsetStiffness = 1500;  // lets a source's offset reach about 5%
constexpr double kBandTail = 0.1;          // the share of runs on each side of step_s_range

// The negative log-likelihood of what became of the run. A few fail for reasons of their own.
double surprise(const Run& run, double oom_risk) {
  constexpr double kFlukes = 0.01;
  return -std::log(kFlukes + (1 - kFlukes) * (run.ran ? 1 - oom_risk : oom_risk));
}

// A GPU without runs sustains the clock of the nearest one that has some.
void borrow_clocks(std::map<std::string, double>& factors) {
  const std::map<std::string, double> fitted = factors;
  for (const std::string& name : device_names()) {
    for (const std::string& relative : same_chip(find_device(name))) {
      if (fitted.contains(relative)) factors.emplace(name, fitted.at(relative));
    }
  }
}

}  // namespace

void RunFit::apply_to(Calibration& calibration, const Device& gpu) const {
  calibration.run = common.run;
  calibration.stream = common.stream;
  calibration.slack = common.slack;
  calibration.thin_evidence_error = common.thin_evidence_error;
  const auto factor = clock_factors.find(gpu.name);
  if (factor != clock_factors.end()) calibration.run.sustained_clock *= factor->second;
}

Step& RunFitter::Case::step_under(const RunFit& fit) {
  fit.apply_to(problem.calibration, problem.cluster.gpu);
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
                       Wanted wanted, ErrorOf error_of, Weighing weighing) {
  std::map<std::string, std::vector<Case*>> by_source;
  for (Case& each : cases_) {
    if (each.run->source != left_out && wanted(*each.run))
      by_source[each.run->source].push_back(&each);
  }
  const auto residuals = [&](std::vector<Residual>& list) {
    for (const auto& [source, cases] : by_source) {
      const double weight =
          weighing == Weighing::by_run ? 1 : 1 / (static_cast<double>(cases.size()) + kFewRuns);
      for (Case* each : cases) list.push_back({error_of(*each), weight});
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
    if (each.run->source == left_out || each.run->step_s == 0) continue;
    ++fit.timed_runs[each.problem.cluster.gpu.name];
    const auto [entry, added] = fit.clock_factors.emplace(each.problem.cluster.gpu.name, 1);
    if (added) time.push_back({entry->first, &entry->second, 0.7, 1.3, kClockStiffness});
  }

  // Each source's machine and software are a little faster or slower than the usual. An offset
  // takes that up, so that no mechanism has to, and is then thrown away.
  std::map<std::string, double> offsets;
  for (const std::string& source : sources())
    time.push_back({source, &(offsets[source] = 1), 0.5, 2, kOffsetStiffness});

  // A risk is a frequency among runs. Most sources publish no failure, and would outvote the rest.
  fit_to(
      {under_pressure, slack.end()}, left_out,
      [](const Run& run) { return run.job.model.experts == 0; },
      [&](Case& each) {
        return surprise(*each.run, oom_risk(each.worst_stage(fit),
                                            static_cast<double>(each.problem.cluster.gpu.memory)));
      },
      Weighing::by_run);
  fit_to(
      {slack.begin(), under_pressure}, left_out, [](const Run& run) { return run.reserved > 0; },
      [&](Case& each) { return std::log(each.measured_stage(fit).reserved / each.run->reserved); });
  fit_to(
      time, left_out, [](const Run& run) { return run.step_s > 0; },
      [&](Case& each) {
        return std::log(offsets[each.run->source] * each.step_under(fit).time() / each.run->step_s);
      });

  double variance = 0;
  for (const auto& [name, factor] : fit.clock_factors)
    variance += std::pow(std::log(factor), 2) / static_cast<double>(fit.clock_factors.size());
  fit.common.thin_evidence_error = kTenthPercentile * std::sqrt(variance);
  borrow_clocks(fit.clock_factors);
  fit_bands(fit, left_out);
  return fit;
}

// Quantile regression: a run outside an edge of the band costs nine times as much as one inside it.
void RunFitter::fit_bands(RunFit& fit, const std::string& left_out) {
  std::map<const Case*, std::pair<Seconds, double>> predicted;
  for (Case& each : cases_) {
    Step& step = each.step_under(fit);
    predicted[&each] = {
        step.time(), network_share(step.time_by_cause(), step.time(), each.priced->placements())};
  }
  for (const bool moe : {false, true}) {
    for (const std::size_t edge : {0, 1}) {
      const auto wanted = [moe](const Run& run) {
        return run.step_s > 0 && (run.job.model.experts > 0) == moe;
      };
      fit_to(constants_of(fit.common, moe ? "moe_error" : "dense_error"), left_out, wanted,
             [&](Case& each) {
               each.problem.calibration.dense_error = fit.common.dense_error;
               each.problem.calibration.moe_error = fit.common.moe_error;
               const auto [step_s, network] = predicted[&each];
               const double beyond =
                   std::log(each.run->step_s / step_range(each.problem, step_s, network).at(edge)) *
                   (edge == 0 ? -1 : 1);
               return kQuantileScale * beyond * (beyond > 0 ? 1 - kBandTail : kBandTail);
             });
    }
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

std::vector<std::pair<double, bool>> RunFitter::outcomes(const RunFit& fit) {
  std::vector<std::pair<double, bool>> all;
  all.reserve(cases_.size());
  for (Case& each : cases_)
    all.emplace_back(each.step_under(fit).fit(HUGE_VAL).oom_risk, !each.run->ran);
  return all;
}

}  // namespace autotune
