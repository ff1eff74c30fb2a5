#include "model/step/survival.h"

#include <cmath>
#include <limits>

#include "model/ranks/routing.h"
#include "model/step/priced_layout.h"

namespace autotune {

// Memory is the largest of a few straight lines in the imbalance. So the chord between a value that
// fits and one that does not meets the capacity at a value that fits, and usually at the last one.
double survived_imbalance(Problem problem, const Layout& layout, const Split& split) {
  constexpr double kHundredths = 100;
  constexpr int kMostChords = 32;
  const auto excess_at = [&](double imbalance) {
    problem.training.expert_imbalance = imbalance;
    PricedLayout priced(problem, layout, split);
    return priced.step().fit(std::numeric_limits<double>::infinity()).required -
           static_cast<double>(problem.cluster.gpu.memory);
  };
  const double high = worst_imbalance(problem.model, layout.ep);
  const double over = excess_at(high);
  if (over <= 0) return high;
  double low = 1;
  double under = excess_at(low);
  if (under > 0) return 0;
  for (int chord = 0; chord < kMostChords; ++chord) {
    const double crossing = low + (high - low) * under / (under - over);
    const double next = (std::floor(crossing * kHundredths) + 1) / kHundredths;
    const double excess = excess_at(next);
    if (excess > 0) return std::floor(crossing * kHundredths) / kHundredths;
    low = next;
    under = excess;
  }
  return low;
}

}  // namespace autotune
