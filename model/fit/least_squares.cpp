#include "model/fit/least_squares.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>

namespace autotune {
namespace {

constexpr double kOutlierScale = 0.03;
constexpr double kDifferenceStep = 1e-4;
constexpr double kLongestStep = 1;
constexpr double kConverged = 1e-5;
constexpr double kMostDamping = 1e4;
constexpr int kMostIterations = 100;

using Vector = Eigen::VectorXd;

// The unknowns are the constants' logarithms, so that all stay positive and steps are relative.
class Objective {
 public:
  Objective(std::span<const Constant> constants, const Residuals& residuals, double stiffness)
      : constants_(constants),
        residuals_(residuals),
        stiffness_(std::ssize(constants)),
        start_(std::ssize(constants)) {
    for (Eigen::Index i = 0; i < start_.size(); ++i) {
      start_(i) = std::log(*constants[i].value);
      stiffness_(i) = stiffness * constants[i].stiffness;
    }
    errors(start_);
    weights_.resize(std::ssize(list_));
    for (Eigen::Index i = 0; i < weights_.size(); ++i) weights_(i) = list_[i].weight;
    weights_ /= weights_.sum();
  }

  [[nodiscard]] const Vector& start() const { return start_; }
  [[nodiscard]] bool empty() const { return list_.empty() || constants_.empty(); }

  [[nodiscard]] Vector within_ranges(Vector x) const {
    for (Eigen::Index i = 0; i < x.size(); ++i) {
      x(i) = std::clamp(x(i), std::log(constants_[i].least), std::log(constants_[i].most));
    }
    return x;
  }

  Vector errors(const Vector& x) {
    for (Eigen::Index i = 0; i < x.size(); ++i) *constants_[i].value = std::exp(x(i));
    list_.clear();
    residuals_(list_);
    Vector result(std::ssize(list_));
    for (Eigen::Index i = 0; i < result.size(); ++i) result(i) = list_[i].error;
    return result;
  }

  double cost(const Vector& x) {
    return weights_.dot(softened(errors(x))) + stiffness_.dot((x - start_).cwiseAbs2()) / 2;
  }

  // The Gauss-Newton system of the reweighted problem. A constant that presses against the end of
  // its range is left out of it.
  std::pair<Eigen::MatrixXd, Vector> linearize(const Vector& x) {
    const Vector here = errors(x);
    Eigen::MatrixXd jacobian(here.size(), x.size());
    for (Eigen::Index i = 0; i < x.size(); ++i) {
      jacobian.col(i) =
          (errors(x + kDifferenceStep * Vector::Unit(x.size(), i)) - here) / kDifferenceStep;
    }
    const Vector weights = weights_.cwiseQuotient(softened(here));
    Vector gradient =
        jacobian.transpose() * weights.cwiseProduct(here) + stiffness_.cwiseProduct(x - start_);
    const Vector room = within_ranges(x - gradient.cwiseSign()) - x;
    for (Eigen::Index i = 0; i < x.size(); ++i) {
      if (room(i) != 0) continue;
      jacobian.col(i).setZero();
      gradient(i) = 0;
    }
    Eigen::MatrixXd hessian = jacobian.transpose() * weights.asDiagonal() * jacobian;
    hessian.diagonal() += stiffness_;
    return {hessian, gradient};
  }

 private:
  static Vector softened(const Vector& errors) {
    return (errors.array().square() + kOutlierScale * kOutlierScale).sqrt();
  }

  std::span<const Constant> constants_;
  const Residuals& residuals_;
  Vector stiffness_;
  Vector start_;
  Vector weights_;
  std::vector<Residual> list_;
};

}  // namespace

// Levenberg-Marquardt, with iteratively reweighted residuals.
void fit_least_squares(std::span<const Constant> constants, const Residuals& residuals,
                       double stiffness) {
  Objective objective(constants, residuals, stiffness);
  if (objective.empty()) return;
  Vector x = objective.within_ranges(objective.start());
  double cost = objective.cost(x);
  double damping = 1e-2;
  for (int iteration = 0; iteration < kMostIterations && damping < kMostDamping; ++iteration) {
    const auto [hessian, gradient] = objective.linearize(x);
    const double before = cost;
    while (cost == before && damping < kMostDamping) {
      Eigen::MatrixXd damped = hessian;
      damped.diagonal().array() += damping;
      const Vector step =
          damped.ldlt().solve(gradient).cwiseMax(-kLongestStep).cwiseMin(kLongestStep);
      const Vector next = objective.within_ranges(x - step);
      const double next_cost = objective.cost(next);
      damping *= next_cost < cost ? 0.3 : 10;
      if (next_cost < cost) std::tie(x, cost) = std::pair{next, next_cost};
    }
    if (before - cost < kConverged * cost) break;
  }
  for (Eigen::Index i = 0; i < x.size(); ++i) {
    *constants[i].value = std::clamp(std::exp(x(i)), constants[i].least, constants[i].most);
  }
}

double stiffness_for(double noise, double doubt, std::size_t measurements) {
  return noise * noise / (doubt * doubt * kOutlierScale * static_cast<double>(measurements));
}

// The best fit is the plain one of some subset of the terms, and there are few subsets.
std::vector<double> fit_non_negative(std::span<const LinearRow> rows) {
  constexpr double kSame = 1e-12;
  const auto count = std::ssize(rows.front().terms);
  Eigen::MatrixXd terms(std::ssize(rows), count);
  Vector values(std::ssize(rows));
  for (Eigen::Index i = 0; i < values.size(); ++i) {
    terms.row(i) = rows[i].weight * Eigen::Map<const Vector>(rows[i].terms.data(), count);
    values(i) = rows[i].weight * rows[i].value;
  }
  Vector best = Vector::Zero(count);
  for (unsigned subset = 1; subset < 1U << count; ++subset) {
    Eigen::MatrixXd chosen = terms;
    for (Eigen::Index i = 0; i < count; ++i) chosen.col(i) *= subset >> i & 1U;
    const Vector x = (chosen.transpose() * chosen).ldlt().solve(chosen.transpose() * values);
    if (x.minCoeff() >= 0 &&
        (terms * x - values).squaredNorm() < (terms * best - values).squaredNorm() - kSame)
      best = x;
  }
  return {best.begin(), best.end()};
}

}  // namespace autotune
