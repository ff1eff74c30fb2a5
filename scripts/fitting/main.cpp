// Reads the evidence from standard input, writes the files of data/fitted/ to the folder that it is
// given, and prints the errors on data that each fit has not seen: kernel timings, and the runs of
// each source that is named.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <iterator>
#include <numeric>

#include "autotune/autotune.h"
#include "model/core/names.h"
#include "scripts/fitting/fitted_file.h"
#include "scripts/fitting/runs.h"

namespace autotune {
namespace {

const std::vector<std::string> kDeviceCurves{"gemm", "gemm_fp8", "flash2", "attention", "scale_up"};

std::string lines_of_groups(Calibration calibration, const std::vector<std::string>& groups) {
  std::string text;
  for (const std::string& group : groups) text += lines_of(constants_of(calibration, group));
  return text;
}

void write_all(const std::filesystem::path& folder, const Curves& curves, RunFit runs) {
  runs.common.network = curves.common.network;
  write_fitted(folder, "common",
               lines_of_groups(runs.common, {"stream", "network", "run", "slack", "unchecked_slack",
                                             "dense_error", "moe_error", "tuning_error",
                                             "thin_evidence_error"}));
  for (const auto& [architecture, fitted] : curves.architectures) {
    std::string borrows;
    if (fitted.own.empty())
      borrows = fmt::format("borrows: {}\n", name_of(nearest_relative(architecture)));
    if (fitted.sm_tflops > 0) borrows += fmt::format("sm_tflops: {}\n", fitted.sm_tflops);
    write_fitted(folder, name_of(architecture),
                 borrows + lines_of_groups(fitted.calibration, kDeviceCurves));
  }
  std::map<std::string, std::string> devices;
  for (const auto& [name, fitted] : curves.devices) {
    std::vector<std::string> groups = fitted.own;
    for (const auto& [curve, lender] : fitted.lenders) groups.push_back(curve);
    for (const std::string& curve : fitted.adapted) {
      if (std::ranges::count(groups, curve) == 0) groups.push_back(curve);
    }
    if (fitted.lenders.contains("gemm")) {
      devices[name] = fmt::format("borrows: {}\n", fitted.lenders.at("gemm"));
    } else if (fitted.adapted.contains("gemm")) {
      devices[name] = fmt::format("borrows: {}\n", name_of(find_device(name).architecture));
    }
    devices[name] += lines_of_groups(fitted.calibration, groups);
  }
  for (const auto& [name, factor] : runs.clock_factors) {
    devices[name] +=
        fmt::format("run.sustained_clock: {:.4g}\n", runs.common.run.sustained_clock * factor);
  }
  for (const auto& [name, count] : runs.timed_runs)
    devices[name] += fmt::format("timed_runs: {}\n", count);
  for (const auto& [name, lines] : devices) {
    if (!lines.empty()) write_fitted(folder, name, lines);
  }
}

double percent_error(std::vector<double> ratios, double share) {
  for (double& ratio : ratios) ratio = std::abs(ratio - 1);
  return 100 * percentile(ratios, share);
}

double mean_percent(const std::vector<double>& shares) {
  return 100 * std::reduce(shares.begin(), shares.end()) / static_cast<double>(shares.size());
}

void report_runs(RunFitter& fitter, const RunFit& all, const std::vector<std::string>& sources) {
  fmt::print("\nMedian error in step time\n{:<18}{:>8}{:>10}{:>16}{:>21}\n", "source", "fitted",
             "left out", "p90, left out", "in range, left out");
  using Errors = std::array<double, 4>;
  const auto print = [](std::string_view name, const Errors& errors) {
    fmt::print("{:<18}{:>7.1f}%{:>9.1f}%{:>15.1f}%{:>20.1f}%\n", name, errors[0], errors[1],
               errors[2], errors[3]);
  };
  Errors means{};
  std::vector<double> regrets;
  std::vector<double> left_out_regrets;
  std::string memory;
  for (const std::string& source : sources) {
    const RunFit without = fitter.fit(source);
    std::ranges::copy(fitter.regrets(all, source), std::back_inserter(regrets));
    std::ranges::copy(fitter.regrets(without, source), std::back_inserter(left_out_regrets));
    const auto [left_out, in_range] = fitter.errors(without, source);
    const Errors errors{percent_error(fitter.errors(all, source).time, 0.5),
                        percent_error(left_out, 0.5), percent_error(left_out, 0.9),
                        100 * in_range / static_cast<double>(left_out.size())};
    print(source, errors);
    if (const auto ratios = fitter.reserved_ratios(all, source); !ratios.empty()) {
      memory += fmt::format("{:<18}{:>7.1f}%{:>9.1f}%\n", source, percent_error(ratios, 0.5),
                            percent_error(fitter.reserved_ratios(without, source), 0.5));
    }
    for (std::size_t i = 0; i < means.size(); ++i)
      means[i] += errors[i] / static_cast<double>(sources.size());
  }
  print("mean", means);
  fmt::print("\nMedian error in reserved memory\n{:<18}{:>8}{:>10}\n{}", "source", "fitted",
             "left out", memory);
  if (regrets.empty()) return;
  fmt::print("\nThroughput lost by the top plan, in {} sweeps: {:.1f}% fitted, {:.1f}% left out\n",
             regrets.size(), mean_percent(regrets), mean_percent(left_out_regrets));
}

void report_risks(const std::vector<std::pair<double, bool>>& outcomes) {
  fmt::print("\nRuns by oom_risk\n{:<18}{:>8}{:>10}{:>8}\n", "risk up to", "runs", "mean",
             "failed");
  double least = -1;
  for (const double most : {kSafeRisk, 0.05, 0.16, 0.5, 0.84, 1.0}) {
    double runs = 0;
    double risks = 0;
    double failed = 0;
    for (const auto& [risk, ran_out] : outcomes) {
      if (risk <= least || risk > most) continue;
      ++runs;
      risks += risk;
      failed += ran_out ? 1 : 0;
    }
    fmt::print("{:<18}{:>8}{:>9.1f}%{:>7.1f}%\n", most, runs, 100 * risks / runs,
               100 * failed / runs);
    least = most;
  }
}

void fit_everything(const std::filesystem::path& folder, const std::vector<std::string>& left_out) {
  PublishedEvidence evidence;
  read_evidence(std::cin, evidence);
  const Curves curves = fit_all_curves(evidence.timings, evidence.best_tflops);
  RunFitter fitter(evidence.runs, curves);
  const RunFit runs = fitter.fit();
  write_all(folder, curves, runs);

  fmt::print("Kernel timings left out of the fit\n{:<18}{:>8}{:>10}{:>8}\n", "kind", "timings",
             "median", "p90");
  for (const CurveFit& fit : held_out_errors(evidence.timings)) {
    fmt::print("{:<18}{:>8}{:>9.1f}%{:>7.1f}%\n", fit.curve, fit.timings, 100 * fit.median_error,
               100 * fit.p90_error);
  }
  report_risks(fitter.outcomes(runs));
  if (!left_out.empty()) report_runs(fitter, runs, left_out);
}

}  // namespace
}  // namespace autotune

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: fit_constants FOLDER [SOURCE...] < evidence");
  autotune::fit_everything(argv[1], {argv + 2, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
