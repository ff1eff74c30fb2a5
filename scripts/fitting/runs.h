#pragma once

// The constants that only whole training runs show.

#include <deque>
#include <map>
#include <optional>

#include "model/step/priced_layout.h"
#include "scripts/fitting/curves.h"
#include "scripts/fitting/evidence.h"

namespace autotune {

struct RunFit {
  Calibration common;  // its `run`, `stream` and error bands
  // Factors on the common sustained_clock, for the chips that have runs: power and cooling differ.
  std::map<std::string, double> clock_factors;
  std::map<std::string, int> timed_runs;  // of each GPU that has any

  void apply_to(Calibration& calibration, const Device& gpu) const;
};

class RunFitter {
 public:
  // Runs whose layouts the model refuses are skipped.
  RunFitter(const std::vector<Run>& runs, const Curves& curves);

  [[nodiscard]] std::vector<std::string> sources() const;

  // Every source but `left_out` counts the same, however many runs it has.
  RunFit fit(const std::string& left_out = {});

  struct Errors {
    std::vector<double> time;  // predicted over measured, for each timed run
    double in_range = 0;       // runs
  };
  Errors errors(const RunFit& fit, const std::string& source);

  // Predicted over measured, for each run that states its reserved peak.
  std::vector<double> reserved_ratios(const RunFit& fit, const std::string& source);

  // For each sweep of at least three timed layouts, the share of its best run's throughput that is
  // lost by running the layout that a search would put first.
  std::vector<double> regrets(const RunFit& fit, const std::string& source);

  // The risk of each run, and whether it ran out of memory.
  std::vector<std::pair<double, bool>> outcomes(const RunFit& fit);

 private:
  struct Case {
    const Run* run = nullptr;
    Problem problem;
    int stages = 1;
    std::optional<PricedLayout> priced;

    std::map<std::vector<double>, Seconds> times;  // by the constants; most steps of a fit move few

    Step& step_under(const RunFit& fit);
    Seconds time_under(const RunFit& fit);
    StageMemory measured_stage(const RunFit& fit);
    StageMemory worst_stage(const RunFit& fit);
  };

  enum class Weighing { by_source, by_run };

  template <class Wanted, class ErrorOf>
  void fit_to(const std::vector<Constant>& constants, const std::string& left_out, Wanted wanted,
              ErrorOf error_of, Weighing weighing = Weighing::by_source);
  void fit_memory(RunFit& fit, std::string_view group, const std::string& left_out);
  void fit_bands(RunFit& fit, const std::string& left_out);

  std::deque<Case> cases_;
};

}  // namespace autotune
