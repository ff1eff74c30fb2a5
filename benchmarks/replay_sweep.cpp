// Plays one sweep of measured runs as the cluster, for replay_sweeps.py. Standard input has a line
// of constants as print_constants writes it, the sweep's lines of evidence, and then requests. Each
// is answered by a line of JSON:
//
//   tune            the runs that the tuner tries until it stops, by their indices
//   calibrate I...  what is predicted for every run, after calibrating on those

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iostream>
#include <iterator>
#include <sstream>

#include "model/hardware/factors.h"
#include "scripts/fitting/evidence.h"
#include "search/resolve.h"
#include "search/tuning/forecast.h"
#include "search/tuning/policy.h"

namespace autotune {
namespace {

using Sweep = std::vector<MeasuredRun>;

Calibration read_constants(const std::string& line) {
  std::istringstream fields(line);
  std::map<std::string, double> values;
  std::string name;
  fields >> name;  // the GPU
  while (fields >> name) fields >> values[name];
  Calibration calibration;
  for (const Constant& constant : constants_of(calibration))
    *constant.value = values.at(constant.name);
  return calibration;
}

MeasuredRun read_run(const std::string& line, const Calibration& calibration) {
  std::istringstream in(line);
  PublishedEvidence evidence;
  read_evidence(in, evidence);
  const Run& run = evidence.runs.front();
  MeasuredRun measured{.problem = {run.job.model, run.job.cluster, run.job.training, calibration},
                       .observed = {run.ran ? RunOutcome::ran : RunOutcome::out_of_memory,
                                    run.step_s, to_bytes(run.allocated), to_bytes(run.reserved)}};
  const Layout layout = resolve_layout(measured.problem, run.job.layout).layout;
  measured.layout = layout;
  if (run.memory_rank != "max")
    measured.observed.stage = run.memory_rank == "first" ? 0 : layout.pp - 1;
  return measured;
}

void tune(const Sweep& sweep) {
  const Problem& problem = sweep.front().problem;
  std::vector<Layout> layouts;
  for (const MeasuredRun& run : sweep)
    layouts.push_back(estimate_whole(problem, run.layout).layout);
  std::vector<TriedLayout> trials;
  std::vector<std::ptrdiff_t> order;
  while (const std::optional<Contender> next = next_trial(problem, layouts, trials).next) {
    order.push_back(std::ranges::find(layouts, next->estimate.layout) - layouts.begin());
    trials.push_back({next->estimate.layout, sweep.at(order.back()).observed});
  }
  fmt::print("[{}]\n", fmt::join(order, ", "));
}

void calibrate(const Sweep& sweep, std::istream& indices) {
  Sweep seen;
  for (std::size_t index = 0; indices >> index;) seen.push_back(sweep.at(index));
  const Calibrated calibrated = calibrate_runs(seen);
  std::vector<std::string> predictions;
  for (const MeasuredRun& run : sweep) {
    Problem problem = run.problem;
    set_factors(problem, calibrated.factors);
    const Estimate all = estimate_whole(problem, run.layout);
    predictions.push_back(
        fmt::format(R"({{"step_s": {}, "step_s_range": [{}], "oom_risk": {}, "fits": {}}})",
                    all.step_s, fmt::join(all.step_s_range, ", "), all.oom_risk, all.fits));
  }
  fmt::print("[{}]\n", fmt::join(predictions, ", "));
}

void replay(std::istream& in) {
  std::string line;
  std::getline(in, line);
  const Calibration calibration = read_constants(line);
  Sweep sweep;
  while (std::getline(in, line)) {
    std::istringstream fields(line);
    std::string kind;
    fields >> kind;
    if (kind == "run") {
      sweep.push_back(read_run(line, calibration));
    } else if (kind == "tune" && !sweep.empty()) {
      tune(sweep);
    } else if (kind == "calibrate") {
      calibrate(sweep, fields);
    } else {
      throw std::invalid_argument("cannot answer this line: " + line);
    }
  }
}

}  // namespace
}  // namespace autotune

int main() try {
  autotune::replay(std::cin);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
