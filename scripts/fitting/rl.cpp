// Reads measured steps of reinforcement learning from standard input, writes rl.yaml to the folder
// that it is given, and prints each model's errors, also under a fit that has not seen it.

#include <fmt/format.h>

#include <cmath>
#include <iostream>
#include <map>
#include <sstream>

#include "autotune/autotune.h"
#include "model/fit/least_squares.h"
#include "model/fit/timing.h"
#include "rl/estimate.h"
#include "scripts/fitting/fitted_file.h"
#include "src/store/problem.h"

namespace autotune {
namespace {

constexpr double kStepNoise = 0.15;     // between runs that the model cannot tell apart
constexpr double kConstantDoubt = 0.8;  // of each constant's start
constexpr double kFewSteps = 2;         // a model with this many counts half
constexpr double kStepsInRange = 0.8;

struct MeasuredStep {
  Seconds step_s = 0;
  RlProblem problem;
  LayoutChoices layout;
};

using StepsByModel = std::map<std::string, std::vector<MeasuredStep>>;

// "step_s job"
StepsByModel read_steps(std::istream& in) {
  StepsByModel all;
  for (std::string line; std::getline(in, line);) {
    std::istringstream fields(line);
    Seconds step_s = 0;
    std::getline(fields >> step_s, line);
    const Job job = parse_job(line);
    all[job.model.name].push_back({step_s, rl_problem_of(job), job.layout});
  }
  return all;
}

// Logarithms of predicted over measured.
std::vector<double> step_errors(std::vector<MeasuredStep>& steps, const RlConstants& constants) {
  std::vector<double> errors;
  for (MeasuredStep& step : steps) {
    step.problem.constants = constants;
    errors.push_back(std::log(estimate_choices(step.problem, step.layout).step_s / step.step_s));
  }
  return errors;
}

RlConstants fit_rl(StepsByModel& all, const std::string& left_out) {
  RlConstants constants;
  const std::vector<Constant> list = constants_of(constants);
  std::size_t count = 0;
  for (const auto& [model, steps] : all) count += model == left_out ? 0 : steps.size();
  const auto add = [&](std::vector<Residual>& to) {
    for (auto& [model, steps] : all) {
      if (model == left_out) continue;
      for (const double error : step_errors(steps, constants))
        to.push_back({error, 1 / (kFewSteps + static_cast<double>(steps.size()))});
    }
  };
  fit_least_squares(std::span(list).first(list.size() - 1), add,
                    stiffness_for(kStepNoise, kConstantDoubt, count));
  return constants;
}

double median_error(std::vector<double> errors) {
  for (double& error : errors) error = std::abs(std::expm1(error));
  return 100 * percentile(errors, 0.5);
}

// The range comes from the errors on models that were left out, as a user's model is.
void fit_rl_and_report(const std::filesystem::path& folder) {
  StepsByModel all = read_steps(std::cin);
  RlConstants constants = fit_rl(all, "");
  fmt::print("Median errors of RL steps: fitted, and with the model left out\n");
  std::vector<double> sizes;
  double mean = 0;
  for (auto& [model, steps] : all) {
    const std::vector<double> unseen = step_errors(steps, fit_rl(all, model));
    for (const double error : unseen) sizes.push_back(std::abs(error));
    mean += median_error(unseen) / static_cast<double>(all.size());
    fmt::print("{:<20}{:>8.1f}%{:>8.1f}%\n", model, median_error(step_errors(steps, constants)),
               median_error(unseen));
  }
  fmt::print("{:<29}{:>8.1f}%\n", "mean", mean);
  constants.error = percentile(sizes, kStepsInRange);
  write_fitted(folder, "rl", lines_of(constants_of(constants)));
}

}  // namespace
}  // namespace autotune

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: fit_rl FOLDER < steps");
  autotune::fit_rl_and_report(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
