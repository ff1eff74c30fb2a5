#pragma once

// Problems with the default Calibration, so that no test depends on a fitted constant.

#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "autotune/autotune.h"
#include "model/estimate.h"
#include "search/resolve.h"

namespace autotune {

using Overrides = std::vector<std::string>;

struct Case {
  explicit Case(const Job& job)
      : problem{job.model, job.cluster, job.training, {}}, choices(job.layout) {}
  Case(std::string_view yaml, const Overrides& overrides)
      : Case(complete(parse_job(yaml, overrides))) {}

  [[nodiscard]] Estimate estimate(const LayoutChoices& pinned) const {
    const Resolved resolved = resolve_layout(problem, pinned);
    return estimate_layout(problem, resolved.layout, resolved.split);
  }
  [[nodiscard]] Estimate estimate() const { return estimate(choices); }

  Problem problem;
  LayoutChoices choices;
};

// The standard fixes the engine's numbers, but not those of its distributions.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  int between(int least, int most) {
    return least + static_cast<int>(engine_() % (most - least + 1));
  }
  double real(double least, double most) { return least + (most - least) * engine_() * 0x1p-32; }
  bool chance(double share) { return real(0, 1) < share; }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[between(0, static_cast<int>(values.size()) - 1)];
  }

 private:
  std::mt19937 engine_;
};

}  // namespace autotune
