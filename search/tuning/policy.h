#pragma once

// Which layout to try next. It depends on the arguments alone, so a resumed tune picks the same.

#include <span>
#include <variant>
#include <vector>

#include "autotune/search.h"
#include "search/tuning/calibrate.h"

namespace autotune {

inline constexpr double kWorthwhileGain = 0.01;  // of the best trial's step time

// What the search finds within the choices, anew under each calibration; or a list.
using TrialSpace = std::variant<LayoutChoices, std::vector<Layout>>;

struct Contender {
  Estimate estimate;  // under the calibration so far
  double chance = 0;  // that it runs, and beats the best trial, if any, by kWorthwhileGain
};

struct TuneStep {
  Calibrated calibrated;            // on the trials
  std::optional<std::size_t> best;  // the fastest trial, by its index
  std::optional<Contender> next;    // none: no layout is likely to win, or none is left that fits
};

// Of the options, `threads` and `stop` count.
TuneStep next_trial(const Problem& problem, const TrialSpace& space,
                    std::span<const TriedLayout> trials, const SearchOptions& options = {});

// The next trials, at most `count`, if each were to run as predicted.
std::vector<Contender> likely_trials(const Problem& problem, const TrialSpace& space,
                                     std::span<const TriedLayout> trials, int count,
                                     const SearchOptions& options = {});

}  // namespace autotune
