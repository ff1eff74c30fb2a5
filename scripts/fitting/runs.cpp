#include "scripts/fitting/runs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "autotune/autotune.h"
#include "model/fit/least_squares.h"
#include "model/hardware/borrowing.h"
#include "model/step/estimate.h"
#include "model/step/uncertainty.h"
#include "search/resolve.h"
#include "search/search.h"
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
constexpr int kFewestOfASweep = 3;
constexpr double kBandTail = 0.1;  // the share of runs on each side of step_s_range

// The negative log-likelihood of what became of the run. A few fail for reasons of their own.
double surprise(const Run& run, double oom_risk) {
  constexpr double kFlukes = 0.01;
  return -std::log(kFlukes + (1 - kFlukes) * (run.ran ? 1 - oom_risk : oom_risk));
}

struct Tried {
  Figures predicted;
  Seconds measured_s = 0;  // 0 if it ran out of memory
};

double regret(const std::vector<Tried>& sweep) {
  const auto rank = [](const Tried& each) {
    return std::pair(!each.predicted.fits, standing_of(each.predicted));
  };
  const auto throughput = [](const Tried& each) {
    return each.measured_s > 0 ? 1 / each.measured_s : 0;
  };
  const Tried& first = *std::ranges::min_element(sweep, {}, rank);
  const Tried& best = *std::ranges::max_element(sweep, {}, throughput);
  return first.predicted.fits ? 1 - throughput(first) / throughput(best) : 1;
}

// A GPU without runs sustains the clock of the nearest one that has some, and no less power.
void borrow_clocks(std::map<std::string, double>& factors) {
  const std::map<std::string, double> fitted = factors;
  for (const std::string& name : device_names()) {
    for (const std::string& relative : same_chip(find_device(name))) {
      const bool has_power = find_device(relative).max_power_w >= find_device(name).max_power_w;
      if (has_power && fitted.contains(relative)) factors.emplace(name, fitted.at(relative));
    }
  }
}

}  // namespace

void RunFit::apply_to(Calibration& calibration, const Device& gpu) const {
  calibration.run = common.run;
  calibration.stream = common.stream;
  calibration.slack = common.slack;
  calibration.unchecked_slack = common.unchecked_slack;
  calibration.dense_error = common.dense_error;
  calibration.moe_error = common.moe_error;
  calibration.tuning_error = common.tuning_error;
  calibration.thin_evidence_error = common.thin_evidence_error;
  const auto factor = clock_factors.find(gpu.name);
  if (factor != clock_factors.end()) calibration.run.sustained_clock *= factor->second;
  cap_power(calibration, gpu);
}

Step& RunFitter::Case::step_under(const RunFit& fit) {
  fit.apply_to(problem.calibration, problem.cluster.gpu);
  priced->reprice();
  return priced->step();
}

Seconds RunFitter::Case::time_under(const RunFit& fit) {
  constexpr std::size_t kRemembered = 64;
  fit.apply_to(problem.calibration, problem.cluster.gpu);
  const Calibration& now = problem.calibration;
  std::vector<double> key(sizeof now.run / sizeof(double));
  std::memcpy(key.data(), &now.run, sizeof now.run);
  key.push_back(now.stream.bandwidth);
  if (times.size() > kRemembered) times.clear();
  const auto [entry, added] = times.try_emplace(key);
  if (added) entry->second = step_under(fit).time();
  return entry->second;
}

// No constant changes what a layer keeps, so the step needs no new prices.
StageMemory RunFitter::Case::measured_stage(const RunFit& fit) {
  if (run->memory_rank == "max") return worst_stage(fit);
  fit.apply_to(problem.calibration, problem.cluster.gpu);
  return priced->step().memory(run->memory_rank == "first" ? 0 : stages - 1);
}

StageMemory RunFitter::Case::worst_stage(const RunFit& fit) {
  fit.apply_to(problem.calibration, problem.cluster.gpu);
  const Step& step = priced->step();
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
    } catch (const Error& error) {
      fmt::print(stderr, "A run of {} is skipped: {}\n", run.source, error.what());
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
    if (each.run->source != left_out && wanted(each)) by_source[each.run->source].push_back(&each);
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

  fit_memory(fit, "slack", left_out);
  fit_memory(fit, "unchecked_slack", left_out);
  for (Case& each : cases_) each.times.clear();
  fit_to(
      time, left_out, [](const Case& each) { return each.run->step_s > 0; },
      [&](Case& each) {
        return std::log(offsets[each.run->source] * each.time_under(fit) / each.run->step_s);
      });

  double variance = 0;
  for (const auto& [name, factor] : fit.clock_factors)
    variance += std::pow(std::log(factor), 2) / static_cast<double>(fit.clock_factors.size());
  fit.common.thin_evidence_error = kTenthPercentile * std::sqrt(variance);
  borrow_clocks(fit.clock_factors);
  fit_bands(fit, left_out);
  return fit;
}

void RunFitter::fit_memory(RunFit& fit, std::string_view group, const std::string& left_out) {
  const std::vector<Constant> slack = constants_of(fit.common, group);
  const auto under_pressure = std::ranges::find_if(
      slack, [](const Constant& each) { return each.name.ends_with("least_of_activations"); });
  const auto uses = [&](const Case& each) {
    return &(fit.common.*each.problem.slack()).of_activations == slack.front().value;
  };
  // A risk is a frequency among runs. Most sources publish no failure, and would outvote the rest.
  fit_to(
      {under_pressure, slack.end()}, left_out,
      [&](const Case& each) { return uses(each) && each.problem.model.experts == 0; },
      [&](Case& each) {
        return surprise(*each.run, oom_risk(each.worst_stage(fit),
                                            static_cast<double>(each.problem.cluster.gpu.memory)));
      },
      Weighing::by_run);
  fit_to(
      {slack.begin(), under_pressure}, left_out,
      [&](const Case& each) { return uses(each) && each.run->reserved > 0; },
      [&](Case& each) { return std::log(each.measured_stage(fit).reserved / each.run->reserved); });
}

// Quantile regression: a run outside an edge of the band costs nine times as much as one inside it.
void RunFitter::fit_bands(RunFit& fit, const std::string& left_out) {
  std::map<const Case*, std::pair<Seconds, double>> predicted;
  for (Case& each : cases_) {
    Step& step = each.step_under(fit);
    predicted[&each] = {
        step.time(), network_share(step.time_by_cause(), step.time(), each.priced->placements())};
  }
  for (const char* group : {"dense_error", "moe_error", "tuning_error"}) {
    const std::vector<Constant> band = constants_of(fit.common, group);
    const auto wanted = [&](const Case& each) {
      return each.run->step_s > 0 &&
             &(fit.common.*each.problem.error_band()).faster == band.front().value;
    };
    for (const std::size_t edge : {0, 1}) {
      fit_to(band, left_out, wanted, [&](Case& each) {
        fit.apply_to(each.problem.calibration, each.problem.cluster.gpu);
        const auto [step_s, network] = predicted[&each];
        const double beyond =
            std::log(each.run->step_s / step_range(each.problem, step_s, network).at(edge)) *
            (edge == 0 ? -1 : 1);
        return kQuantileScale * beyond * (beyond > 0 ? 1 - kBandTail : kBandTail);
      });
    }
  }
}

RunFitter::Errors RunFitter::errors(const RunFit& fit, const std::string& source) {
  Errors errors;
  for (Case& each : cases_) {
    const Seconds measured_s = each.run->step_s;
    if (each.run->source != source || measured_s == 0) continue;
    Step& step = each.step_under(fit);
    const Seconds step_s = step.time();
    const auto [low, high] =
        step_range(each.problem, step_s,
                   network_share(step.time_by_cause(), step_s, each.priced->placements()));
    errors.time.push_back(step_s / measured_s);
    errors.in_range += low <= measured_s && measured_s <= high ? 1 : 0;
  }
  return errors;
}

std::vector<double> RunFitter::reserved_ratios(const RunFit& fit, const std::string& source) {
  std::vector<double> ratios;
  for (Case& each : cases_) {
    if (each.run->source == source && each.run->reserved > 0)
      ratios.push_back(each.measured_stage(fit).reserved / each.run->reserved);
  }
  return ratios;
}

std::vector<double> RunFitter::regrets(const RunFit& fit, const std::string& source) {
  std::map<std::string, std::vector<Tried>> sweeps;
  for (Case& each : cases_) {
    const Run& run = *each.run;
    if (run.source != source || run.sweep.empty() || (run.ran && run.step_s == 0)) continue;
    Step& step = each.step_under(fit);
    sweeps[run.sweep].push_back({figures_of(each.problem, step, 0), run.step_s});
  }
  std::vector<double> all;
  for (const auto& [name, sweep] : sweeps) {
    const auto timed = [](const Tried& each) { return each.measured_s > 0; };
    if (std::ranges::count_if(sweep, timed) >= kFewestOfASweep) all.push_back(regret(sweep));
  }
  return all;
}

std::vector<std::pair<double, bool>> RunFitter::outcomes(const RunFit& fit) {
  std::vector<std::pair<double, bool>> all;
  all.reserve(cases_.size());
  for (Case& each : cases_)
    all.emplace_back(oom_risk(each.step_under(fit).fit(HUGE_VAL).headroom), !each.run->ran);
  return all;
}

}  // namespace autotune
