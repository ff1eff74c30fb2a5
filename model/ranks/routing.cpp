#include "model/ranks/routing.h"

#include <algorithm>
#include <cmath>

namespace autotune {
namespace {

// The correlation between two tokens of a micro-batch in whether they choose a given expert. It is
// set from published measurements, which docs/model.md lists.
constexpr double kRoutingCorrelation = 0.04;

// The mean of the largest of so many standard normal values, within 4%: Blom's position for it, in
// Tukey's approximation of the normal quantile.
double expected_maximum(double count) {
  const double position = (count - 0.375) / (count + 0.25);
  return 4.91 * (std::pow(position, 0.14) - std::pow(1 - position, 0.14));
}

}  // namespace

double worst_imbalance(const Model& model, int ep) {
  return std::min<double>(ep, 1.0 * model.experts / model.top_k);
}

// A share q of the tokens chooses an expert on average, so its load has a relative variance of
// correlation * (1 - q) / q. A rank sums its experts' loads, and the step waits for the busiest.
double usual_imbalance(const Model& model, int ep) {
  if (ep == 1) return 1;
  const double expert_variance = kRoutingCorrelation * (1.0 * model.experts / model.top_k - 1);
  const double rank_deviation = std::sqrt(expert_variance * ep / model.experts);
  return std::min(1 + expected_maximum(ep) * rank_deviation, worst_imbalance(model, ep));
}

double imbalance_of(const Model& model, const Training& training, int ep) {
  if (model.experts == 0 || training.capacity_factor > 0) return 1;
  return training.expert_imbalance == 0
             ? usual_imbalance(model, ep)
             : std::min(training.expert_imbalance, worst_imbalance(model, ep));
}

}  // namespace autotune
