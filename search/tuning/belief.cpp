#include "search/tuning/belief.h"

#include <algorithm>

#include "search/tuning/time_factors.h"

namespace autotune {
namespace {

// Standard deviations, chosen with benchmarks/replay_sweeps.py in view.
constexpr double kChoiceError = 0.02;  // of each choice, shared by the layouts that make it
constexpr double kLayoutError = 0.02;  // of a layout alone, and of timing it
// The factors may blame the wrong cause, so a model that was far off is trusted less.
constexpr double kShareOfSurprise = 0.2;
// One trial cannot tell a slow cluster from a layout that is slow by itself.
constexpr double kShareOfLoneSurprise = 0.5;

double choices_in_common(const Layout& a, const Layout& b) {
  const auto same = [&](auto... key) { return ((a.*key == b.*key ? 1 : 0) + ...); };
  return same(&Layout::tp, &Layout::pp, &Layout::cp, &Layout::ep, &Layout::etp, &Layout::vpp,
              &Layout::micro_batch, &Layout::sequence_parallel, &Layout::zero_stage,
              &Layout::recompute, &Layout::tp_overlap) -
         (a.schedule == b.schedule ? 0 : 1);
}

struct Point {
  const Layout* layout = nullptr;
  std::vector<double> slopes;  // for one standard deviation of each factor
  double predicted = 0;
};

Point point_of(Forecaster& run, const Factors& factors) {
  Point point{&run.layout(), time_sensitivities(run, factors), std::log(run.step_s(factors))};
  for (std::size_t i = 0; i < point.slopes.size(); ++i) point.slopes[i] *= time_priors()[i].width;
  return point;
}

Gaussian joint_prior(std::span<const Point> points) {
  Gaussian joint(points.size());
  for (std::size_t i = 0; i < points.size(); ++i) {
    joint.mean[i] = points[i].predicted;
    for (std::size_t j = 0; j < points.size(); ++j) {
      joint.covariance[i][j] =
          dot_product(points[i].slopes, points[j].slopes) +
          kChoiceError * kChoiceError * choices_in_common(*points[i].layout, *points[j].layout);
    }
  }
  return joint;
}

}  // namespace

std::vector<TimeBelief> believe_times(std::span<Forecaster* const> candidates,
                                      std::span<Forecaster* const> trials, const Factors& factors,
                                      double surprise) {
  const double share = trials.size() == 1 ? kShareOfLoneSurprise : kShareOfSurprise;
  const double own_error = std::hypot(kLayoutError, share * surprise);
  std::vector<Point> points;
  for (Forecaster* trial : trials) points.push_back(point_of(*trial, factors));
  points.emplace_back();
  std::vector<TimeBelief> beliefs;
  for (Forecaster* candidate : candidates) {
    points.back() = point_of(*candidate, factors);
    Gaussian joint = joint_prior(points);
    for (std::size_t i = 0; i < trials.size(); ++i) {
      const double measured = std::log(trials[i]->observed().step_s);
      joint.observe_one(i, measured,
                        heavy_tailed_variance(own_error, measured - points[i].predicted));
    }
    beliefs.push_back(
        {joint.mean.back(), std::sqrt(joint.covariance.back().back() + own_error * own_error)});
  }
  return beliefs;
}

}  // namespace autotune
