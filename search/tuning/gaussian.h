#pragma once

#include <cmath>
#include <numbers>
#include <numeric>
#include <span>
#include <vector>

namespace autotune {

inline double normal_below(double z) { return std::erfc(-z / std::numbers::sqrt2) / 2; }

inline double dot_product(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// Jointly normal unknowns, which learn from one linear measurement at a time: Kalman's update.
struct Gaussian {
  explicit Gaussian(std::size_t size) : mean(size), covariance(size, std::vector<double>(size)) {}

  // Of each unknown with the weighted sum of all.
  [[nodiscard]] std::vector<double> covariance_with(std::span<const double> weights) const {
    std::vector<double> result;
    for (const std::vector<double>& row : covariance) result.push_back(dot_product(row, weights));
    return result;
  }

  [[nodiscard]] double variance_of(std::span<const double> weights) const {
    return dot_product(covariance_with(weights), weights);
  }

  void observe(std::span<const double> weights, double sum, double noise_variance) {
    const std::vector<double> shared = covariance_with(weights);
    const double variance = dot_product(shared, weights) + noise_variance;
    const double surprise = sum - dot_product(mean, weights);
    for (std::size_t i = 0; i < mean.size(); ++i) {
      const double gain = shared[i] / variance;
      mean[i] += gain * surprise;
      for (std::size_t j = 0; j < mean.size(); ++j) covariance[i][j] -= gain * shared[j];
    }
  }

  void observe_one(std::size_t index, double value, double noise_variance) {
    std::vector<double> weights(mean.size());
    weights[index] = 1;
    observe(weights, value, noise_variance);
  }

  std::vector<double> mean;
  std::vector<std::vector<double>> covariance;
};

}  // namespace autotune
