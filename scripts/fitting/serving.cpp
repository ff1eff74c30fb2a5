// Reads measured deployments from standard input, writes serving.yaml to the folder that it is
// given, and prints each source's errors, also under a fit that has not seen it.

#include <fmt/format.h>

#include <cmath>
#include <iostream>
#include <set>
#include <sstream>

#include "autotune/autotune.h"
#include "model/fit/least_squares.h"
#include "model/fit/timing.h"
#include "scripts/fitting/fitted_file.h"
#include "serving/load.h"
#include "serving/memory.h"
#include "serving/rules.h"
#include "serving/settings.h"
#include "src/store/problem.h"

namespace autotune {
namespace {

constexpr auto kServedFigures = std::to_array({"kv_tokens", "ttft_ms", "tpot_ms", "tokens/s"});
constexpr std::size_t kMemoryConstants = 3;  // the first of constants_of()
// How firmly a constant is held at its start.
constexpr double kMemoryStiffness = 2e-5;
constexpr double kServingStiffness = 1e-2;
constexpr double kFewDeployments = 5;  // a source with this many counts half
constexpr double kInsideRange = 0.8;

using Figures = std::array<double, kServedFigures.size()>;

struct Deployment {
  std::string source;
  Figures measured{};  // 0: not published
  ServingProblem problem;
  Layout layout;

  Figures predict(const ServingConstants& constants) {
    problem.constants = constants;
    const Serving& serving = problem.serving;
    Replica replica(problem, layout);
    const Capacity capacity = capacity_of(replica);
    if (measured[0] > 0) return {std::fmax(1, capacity.pages * serving.block_size * layout.dp)};
    const int room = std::max(1, capacity.requests);
    const int requests = serving.concurrency > 0 ? serving.concurrency : room * layout.dp;
    const Served served = serve_all(replica, requests, room);
    return {0, 1e3 * served.first_token_s, 1e3 * total_time(served.token),
            1.0 * requests * serving.output_tokens / served.request_s};
  }
};

// "source kv_tokens ttft_ms tpot_ms output_tokens_per_s job"
std::vector<Deployment> read_deployments(std::istream& in) {
  std::vector<Deployment> all;
  for (std::string line; std::getline(in, line);) {
    std::istringstream fields(line);
    Deployment& added = all.emplace_back();
    fields >> added.source;
    for (double& figure : added.measured) fields >> figure;
    // Under a given load the throughput follows from the time for each token, and is no news.
    if (added.measured[2] > 0) added.measured[3] = 0;
    std::getline(fields, line);
    const Job job = parse_job(line);
    added.problem = serving_problem_of(job);
    added.layout = served_layout(added.problem, job.layout);
    added.problem = settled_for(std::move(added.problem), added.layout);
  }
  return all;
}

// Logarithms of predicted over measured, by source and by whether the model has experts.
using Errors =
    std::map<std::pair<std::string, bool>, std::array<std::vector<double>, kServedFigures.size()>>;

template <class Wanted>
Errors errors_of(std::vector<Deployment>& all, const ServingConstants& constants, Wanted wanted) {
  Errors errors;
  for (Deployment& each : all) {
    if (!wanted(each)) continue;
    const Figures predicted = each.predict(constants);
    for (std::size_t i = 0; i < predicted.size(); ++i) {
      if (each.measured[i] > 0)
        errors[{each.source, each.problem.model.experts > 0}][i].push_back(
            std::log(predicted[i] / each.measured[i]));
    }
  }
  return errors;
}

// Each kind of figure of each group counts about the same, however many there are.
void add_residuals(std::vector<Residual>& list, const Errors& errors) {
  for (const auto& [group, figures] : errors) {
    for (const std::vector<double>& some : figures) {
      const double count = kFewDeployments + static_cast<double>(some.size());
      for (const double error : some) list.push_back({error, 1 / count});
    }
  }
}

ServingConstants fit_serving(std::vector<Deployment>& all, const std::string& left_out) {
  ServingConstants constants;
  const std::vector<Constant> list = constants_of(constants);
  const std::span<const Constant> named(list);
  std::vector<Residual> residuals;
  for (const bool memory : {true, false}) {
    const auto add = [&](std::vector<Residual>& to) {
      add_residuals(to, errors_of(all, constants, [&](const Deployment& each) {
                      return each.source != left_out && (each.measured[0] > 0) == memory;
                    }));
    };
    fit_least_squares(memory ? named.first(kMemoryConstants) : named.subspan(kMemoryConstants), add,
                      memory ? kMemoryStiffness : kServingStiffness);
    if (!memory) add(residuals);
  }
  std::vector<double> sizes;
  sizes.reserve(residuals.size());
  for (const Residual& residual : residuals) sizes.push_back(std::abs(residual.error));
  constants.error = percentile(sizes, kInsideRange);
  return constants;
}

std::string median_cell(std::vector<double> errors) {
  for (double& error : errors) error = std::abs(std::expm1(error));
  return errors.empty() ? "" : fmt::format("{:.1f}%", 100 * percentile(errors, 0.5));
}

void fit_and_report(const std::filesystem::path& folder) {
  std::vector<Deployment> all = read_deployments(std::cin);
  ServingConstants constants = fit_serving(all, "");
  write_fitted(folder, "serving", lines_of(constants_of(constants)));

  fmt::print("Median errors of serving: fitted, and with the source left out\n{:<20}", "source");
  for (const char* name : kServedFigures) fmt::print("{:>18}", name);
  std::map<std::string, ServingConstants> without;
  for (const auto& [group, fitted] :
       errors_of(all, constants, [](const Deployment&) { return true; })) {
    const std::string& name = group.first;
    if (!without.contains(name)) without[name] = fit_serving(all, name);
    const Errors unseen =
        errors_of(all, without[name], [&](const Deployment& each) { return each.source == name; });
    fmt::print("\n{:<20}", group.second ? name + ", MoE" : name);
    for (std::size_t i = 0; i < fitted.size(); ++i)
      fmt::print("{:>10}{:>8}", median_cell(fitted[i]), median_cell(unseen.at(group)[i]));
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace autotune

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: fit_serving FOLDER < deployments");
  autotune::fit_and_report(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
