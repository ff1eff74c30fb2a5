#pragma once

#include <vector>

#include "autotune/rl.h"

namespace autotune {

// How long responses are: log-normal, cut off at the limit, and with the job's mean after the cut.
class Lengths {
 public:
  explicit Lengths(const Rl& rl);

  // The length that this share of the responses stay below.
  [[nodiscard]] double quantile(double share) const;
  [[nodiscard]] double longest_of(double responses) const;  // on average
  // Of the sequence, prompt included, that a token picked at random belongs to.
  [[nodiscard]] double seen_by_token() const;

  // So many shuffled batches, the same on every machine. Their longest responses are evenly spread
  // over the quantiles of a random batch's longest, and the others over the quantiles below that.
  [[nodiscard]] std::vector<std::vector<int>> batches(int count, int responses) const;

 private:
  double prompt_;
  double most_;
  double spread_;
  double log_median_ = 0;
};

}  // namespace autotune
