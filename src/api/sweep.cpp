#include <fmt/format.h>

#include <algorithm>

#include "autotune/autotune.h"
#include "model/core/quantities.h"
#include "search/search.h"
#include "src/api/sweep_axis.h"
#include "src/api/sweep_profile.h"
#include "src/store/problem.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr std::string_view kGpusKey = "cluster.gpus";
constexpr int kMostBetween = 64;  // GPU counts that are tried between two points
// A count between two points is not tried if it would have to use each GPU this much better.
constexpr double kMostGain = 1.1;

std::vector<SweepAxis> axes_of(const SweepOptions& options) {
  if (options.over.empty())
    throw Error("", "a sweep needs something to vary, as in --over cluster.gpus=64..4096");
  std::vector<SweepAxis> axes;
  std::size_t points = 1;
  for (const std::string& text : options.over) {
    SweepAxis axis = parse_axis(text);
    if (std::ranges::count(axes, axis.key, &SweepAxis::key) > 0)
      throw error_at("--over", axis.key, shown(axis.key) + " is given twice; join its values");
    points *= axis.values.size();
    if (points > kMostSweepPoints) {
      throw error_at("--over", axis.key,
                     fmt::format("the sweep has more than {} points; give {} fewer values",
                                 kMostSweepPoints, shown(axis.key)));
    }
    axes.push_back(std::move(axis));
  }
  return axes;
}

std::vector<std::vector<std::string>> combinations(const std::vector<SweepAxis>& axes) {
  std::vector<std::vector<std::string>> all(1);
  for (const SweepAxis& axis : axes) {
    for (const std::vector<std::string>& start : std::exchange(all, {})) {
      for (const std::string& value : axis.values) all.emplace_back(start).push_back(value);
    }
  }
  return all;
}

class Sweeper {
 public:
  Sweeper(const JobVariants& job, const SweepOptions& options)
      : job_(job),
        progress_(options.progress),
        axes_(axes_of(options)),
        search_(options.search),
        result_{.days = options.days} {
    search_.top = 1;
    search_.advise = false;
    for (const SweepAxis& axis : axes_) result_.keys.push_back(axis.key);
  }

  SweepResult run() {
    std::vector<std::vector<std::string>> all = combinations(axes_);
    for (std::vector<std::string>& values : all) {
      if (progress_) progress_("points", result_.points.size(), all.size());
      result_.points.push_back(solve(std::move(values)));
    }
    if (!any_legal_) throw Error(first_error_->key(), first_error_->what());
    if (result_.days > 0) {
      find_fewest();
      look_between();
    }
    return std::move(result_);
  }

 private:
  SweepPoint solve(std::vector<std::string> values) {
    SweepPoint point{std::move(values)};
    std::vector<std::string> overrides;
    for (std::size_t i = 0; i < axes_.size(); ++i)
      overrides.push_back(axes_[i].key + '=' + point.values[i]);
    try {
      point.job = job_(overrides);
      point.job.current = {};
      check_profile_spares(point.job, result_.keys);
      if (result_.days > 0 && point.job.training.tokens == 0) {
        throw located(point.job, {"training.tokens",
                                  "training.tokens is missing, and --days needs it; add it, as in "
                                  "--set tokens=15T"});
      }
      SearchResult found = search_point(point.job);
      any_legal_ = true;
      if (found.plans.empty())
        point.reason =
            found.closest && found.closest->fits ? "nothing meets the targets" : "nothing fits";
      if (!found.plans.empty()) point.best = std::move(found.plans.front());
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      point.reason = error.what();
      if (!first_error_) first_error_ = error;
    }
    return point;
  }

  // A sweep shows neither a count of layouts nor the closest, and the last plan is a good start.
  [[nodiscard]] SearchResult search_point(const Job& job) const {
    if (job.kind() != JobKind::training || job.source) return search(job, search_);
    const Layout* hint = nullptr;
    for (const SweepPoint& point : result_.points) {
      if (point.best) hint = &point.best->layout;
    }
    try {
      return plans_alone(problem_of(job), job.layout, search_, hint);
    } catch (const Error& error) {
      throw located(job, error);
    }
  }

  [[nodiscard]] bool in_time(const SweepPoint& point) const {
    return point.best && point.best->days <= result_.days;
  }

  void find_fewest() {
    const auto size = [&](std::size_t i) {
      return std::pair(result_.points[i].job.cluster.gpus, result_.points[i].best->days);
    };
    result_.answer.reset();
    for (std::size_t i = 0; i < result_.points.size(); ++i) {
      if (in_time(result_.points[i]) && (!result_.answer || size(i) < size(*result_.answer)))
        result_.answer = i;
    }
  }

  // A doubling range skips most counts, so whole nodes below the answer are tried too.
  void look_between() {
    const auto axis = std::ranges::find(axes_, kGpusKey, &SweepAxis::key);
    if (!result_.answer || axis == axes_.end() || !axis->doubles) return;
    const auto column = static_cast<std::size_t>(axis - axes_.begin());
    const int enough = result_.points[*result_.answer].job.cluster.gpus;
    for (std::size_t i = 0; i < result_.points.size(); ++i) {
      const SweepPoint& point = result_.points[i];
      if (!in_time(point) || point.job.cluster.gpus != enough) continue;
      const auto value = std::ranges::find(axis->values, point.values[column]);
      if (value == axis->values.begin()) continue;
      if (std::optional<SweepPoint> fewer = first_between(point, column, std::stoi(*(value - 1))))
        result_.points.insert(result_.points.begin() + static_cast<std::ptrdiff_t>(i++), *fewer);
    }
    find_fewest();
  }

  std::optional<SweepPoint> first_between(const SweepPoint& enough, std::size_t column,
                                          int too_few) {
    const int most = enough.job.cluster.gpus;
    double gpu_days = most * enough.best->days;
    for (const SweepPoint& point : result_.points) {
      if (point.best) gpu_days = std::min(gpu_days, point.job.cluster.gpus * point.best->days);
    }
    const int least = std::max(too_few + 1, static_cast<int>(gpu_days / result_.days / kMostGain));
    int step = most <= enough.job.cluster.gpus_per_node ? 1 : enough.job.cluster.gpus_per_node;
    while ((most - least) / step > kMostBetween) step *= 2;
    std::vector<std::string> values = enough.values;
    const int first = ceil_div(least, step) * step;
    for (int gpus = first; gpus < most; gpus += step) {
      if (progress_)
        progress_("smaller clusters", (gpus - first) / step, ceil_div(most - first, step));
      values[column] = std::to_string(gpus);
      if (SweepPoint point = solve(values); in_time(point)) return point;
    }
    return std::nullopt;
  }

  const JobVariants& job_;
  const Progress& progress_;
  std::vector<SweepAxis> axes_;
  SearchOptions search_;
  SweepResult result_;
  bool any_legal_ = false;
  std::optional<Error> first_error_;
};

}  // namespace

SweepResult sweep(const JobVariants& job, const SweepOptions& options) {
  if (!(options.days >= 0)) throw Error("", "days must be a positive number");
  return Sweeper(job, options).run();
}

}  // namespace autotune
