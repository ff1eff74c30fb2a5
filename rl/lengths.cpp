#include "rl/lengths.h"

#include <algorithm>
#include <boost/math/special_functions/erf.hpp>
#include <cmath>
#include <numbers>
#include <random>

namespace autotune {
namespace {

constexpr int kQuantiles = 64;
constexpr int kBisections = 48;
constexpr double kLeastSpread = 1e-9;

double below(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

// The mean of min(length, most) to a power.
double cut_moment(double log_median, double spread, double most, double power) {
  const double z = (std::log(most) - log_median) / spread;
  return std::exp(power * log_median + power * power * spread * spread / 2) *
             below(z - power * spread) +
         std::pow(most, power) * below(-z);
}

}  // namespace

Lengths::Lengths(const Rl& rl)
    : prompt_(rl.prompt_tokens),
      most_(rl.max_response_tokens),
      spread_(std::max(rl.response_spread, kLeastSpread)) {
  double low = std::log(rl.response_tokens) - spread_ * spread_;
  double high = std::log(most_) + 8 * spread_;
  for (int i = 0; i < kBisections; ++i) {
    log_median_ = (low + high) / 2;
    (cut_moment(log_median_, spread_, most_, 1) < rl.response_tokens ? low : high) = log_median_;
  }
}

double Lengths::quantile(double share) const {
  using InDoubles = boost::math::policies::policy<boost::math::policies::promote_double<false>>;
  const double z = -std::numbers::sqrt2 * boost::math::erfc_inv(2 * share, InDoubles());
  return std::clamp(std::exp(log_median_ + spread_ * z), 1.0, most_);
}

double Lengths::longest_of(double responses) const {
  double sum = 0;
  for (int i = 0; i < kQuantiles; ++i)
    sum += quantile(std::pow((i + 0.5) / kQuantiles, 1 / responses));
  return sum / kQuantiles;
}

double Lengths::seen_by_token() const {
  const double mean = cut_moment(log_median_, spread_, most_, 1);
  const double square = cut_moment(log_median_, spread_, most_, 2);
  return (prompt_ * prompt_ + 2 * prompt_ * mean + square) / (prompt_ + mean);
}

std::vector<std::vector<int>> Lengths::batches(int count, int responses) const {
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): a plan must repeat
  std::vector<std::vector<int>> all(count);
  for (int index = 0; index < count; ++index) {
    std::vector<int>& batch = all[index];
    const double longest = std::pow((index + 0.5) / count, 1.0 / responses);
    for (int i = 0; i < responses; ++i) {
      const double share = longest * (i == 0 ? 1 : (i - 0.5) / (responses - 1));
      batch.push_back(static_cast<int>(std::lround(quantile(share))));
      // std::shuffle differs between standard libraries.
      std::swap(batch.back(), batch[random() % batch.size()]);
    }
  }
  return all;
}

}  // namespace autotune
