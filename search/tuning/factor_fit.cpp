#include "search/tuning/factor_fit.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "model/fit/timing.h"
#include "model/hardware/factors.h"

namespace autotune {
namespace {

constexpr double kDegreesOfFreedom = 4;  // the usual choice for a robust fit
constexpr double kSlopeStep = 0.1;       // wide enough to see past the corners of a max()
constexpr double kSettledCost = 0.01;
constexpr double kExactVariance = 1e-12;
constexpr std::size_t kManyFigures = 2000;
constexpr int kMostRounds = 30;
constexpr int kMostHalvings = 5;

using Moves = std::vector<double>;  // the logarithm of each factor over its start

double t_cost(double width, double error) {
  return (kDegreesOfFreedom + 1) / 2 * std::log1p(std::pow(error / width, 2) / kDegreesOfFreedom);
}

// Gauss-Newton, with reweighting for the tails. Only the first factor has heavy tails too: were the
// others to have them, one would take all the blame where the figures cannot tell them apart.
class FactorFit {
 public:
  FactorFit(std::span<const FactorPrior> priors, std::span<const MeasuredFigure> figures,
            const Factors& start)
      : priors_(priors), figures_(figures), start_(start) {}

  [[nodiscard]] Factors factors_at(const Moves& moves) const {
    Factors factors = start_;
    for (std::size_t i = 0; i < moves.size(); ++i) {
      const std::string_view name = priors_[i].name;
      factors[std::string(name)] = std::clamp(factor_of(start_, name) * std::exp(moves[i]),
                                              find_factor(name)->least, kMostFactor);
    }
    return factors;
  }

  // A move that is taken is asked about again, so the last errors are kept.
  [[nodiscard]] const std::vector<double>& errors_at(const Moves& moves) const {
    if (std::exchange(judged_, moves) == moves) return errors_;
    const Factors factors = factors_at(moves);
    errors_.clear();
    for (const MeasuredFigure& figure : figures_)
      errors_.push_back(std::log(figure.value / figure.predict(factors)));
    return errors_;
  }

  [[nodiscard]] double cost_at(const Moves& moves) const {
    const std::vector<double>& errors = errors_at(moves);
    double cost = 0;
    for (std::size_t i = 0; i < errors.size(); ++i) cost += t_cost(figures_[i].noise, errors[i]);
    for (std::size_t i = 1; i < moves.size(); ++i)
      cost += std::pow(moves[i] / priors_[i].width, 2) / 2;
    return cost + t_cost(priors_[0].width, moves[0]);
  }

  [[nodiscard]] Moves descend(Moves moves) const {
    double cost = cost_at(moves);
    Slopes slopes;
    for (int round = 0; round < kMostRounds; ++round) {
      const double before = cost;
      if (!still_hold(slopes, moves)) slopes = slopes_at(moves);
      Moves next = linear_best(moves, slopes);
      for (int halving = 0; halving < kMostHalvings && cost == before; ++halving) {
        if (const double next_cost = cost_at(next); next_cost < cost) {
          moves = next;
          cost = next_cost;
        }
        for (std::size_t i = 0; i < next.size(); ++i) next[i] = (next[i] + moves[i]) / 2;
      }
      if (before - cost < kSettledCost) break;
    }
    return moves;
  }

 private:
  struct Slopes {
    Moves at;
    std::vector<std::vector<double>> of_figures;
  };

  [[nodiscard]] Slopes slopes_at(const Moves& moves) const {
    const Factors factors = factors_at(moves);
    Slopes slopes{moves};
    for (const MeasuredFigure& figure : figures_)
      slopes.of_figures.push_back(sensitivities(figure.predict, priors_, factors));
    return slopes;
  }

  // Slopes take nearly all of a large fit's time. They only propose a move, which all figures then
  // judge, so such a fit keeps them until a factor has gone half of its prior's width.
  [[nodiscard]] bool still_hold(const Slopes& slopes, const Moves& moves) const {
    if (slopes.at.empty() || figures_.size() < kManyFigures) return false;
    for (std::size_t i = 0; i < moves.size(); ++i) {
      if (std::abs(moves[i] - slopes.at[i]) > std::max(kSlopeStep, priors_[i].width / 2))
        return false;
    }
    return true;
  }

  [[nodiscard]] Moves linear_best(const Moves& moves, const Slopes& all_slopes) const {
    Gaussian belief = prior_of(priors_);
    belief.covariance[0][0] = heavy_tailed_variance(priors_[0].width, moves[0]);
    const std::vector<double>& errors = errors_at(moves);
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const std::vector<double>& slopes = all_slopes.of_figures[i];
      belief.observe(slopes, errors[i] + dot_product(slopes, moves),
                     heavy_tailed_variance(figures_[i].noise, errors[i]));
    }
    // One that falls below its range is held at the edge, and the others make up for it.
    for (std::size_t i = 0; i < moves.size(); ++i) {
      const std::string_view name = priors_[i].name;
      const double least = std::log(find_factor(name)->least / factor_of(start_, name));
      if (belief.mean[i] < least) belief.observe_one(i, least, kExactVariance);
    }
    return belief.mean;
  }

  std::span<const FactorPrior> priors_;
  std::span<const MeasuredFigure> figures_;
  const Factors& start_;
  mutable Moves judged_;
  mutable std::vector<double> errors_;
};

}  // namespace

std::vector<double> sensitivities(const Predictor& predict, std::span<const FactorPrior> priors,
                                  const Factors& factors) {
  const double here = predict(factors);
  std::vector<double> slopes;
  Factors moved = factors;
  for (const FactorPrior& prior : priors) {
    double& factor = moved.try_emplace(std::string(prior.name), 1).first->second;
    const double before = std::exchange(factor, factor * std::exp(kSlopeStep));
    slopes.push_back(std::log(predict(moved) / here) / kSlopeStep);
    factor = before;
  }
  return slopes;
}

Gaussian prior_of(std::span<const FactorPrior> priors) {
  Gaussian belief(priors.size());
  for (std::size_t i = 0; i < priors.size(); ++i)
    belief.covariance[i][i] = priors[i].width * priors[i].width;
  return belief;
}

double heavy_tailed_variance(double width, double error) {
  return (kDegreesOfFreedom * width * width + error * error) / (kDegreesOfFreedom + 1);
}

Factors fit_factors(std::span<const FactorPrior> priors, std::span<const MeasuredFigure> figures,
                    const Factors& start) {
  if (figures.empty()) return start;
  const FactorFit fit(priors, figures, start);
  Moves moves(priors.size());
  const double common = percentile(fit.errors_at(moves), 0.5);
  Moves best = fit.descend(moves);
  // From the start, figures that are all far off look like so many outliers.
  if (std::abs(common) > kDegreesOfFreedom * priors.front().width) {
    moves.front() = common;
    moves = fit.descend(moves);
    if (fit.cost_at(moves) < fit.cost_at(best)) best = moves;
  }
  return fit.factors_at(best);
}

}  // namespace autotune
