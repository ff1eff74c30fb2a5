#include "profiler/fit/link_fit.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "model/fit/least_squares.h"

namespace autotune {
namespace {

constexpr double kSlowestLink = 0.125;  // GB/s or Gbit/s
constexpr double kFastestLink = 1e4;
constexpr double kRateStep = 1.02;
constexpr int kRateSteps = 500;
constexpr double kRateStiffness = 0.01;
constexpr double kLargeShare = 0.05;  // of the largest message

// NCCL sends small messages with slower protocols and on fewer channels, so their slope is not the
// link's. A message shows the rate if it is this large, or takes so many times the usual latency
// and the shortest time of its series.
constexpr double kAlwaysLarge = 256 * kMiB;
constexpr double kLatenciesOfLarge = 20;
constexpr double kGrowthOfLarge = 4;

const CollectiveCall& message_of(const Timing& timing) {
  return std::get<CollectiveCall>(timing.call);
}

std::string efficiency_of(Collective collective) {
  if (collective == Collective::all_reduce) return "all_reduce";
  if (collective == Collective::all_to_all) return "all_to_all";
  return collective == Collective::send ? "send" : "all_gather";
}

class LinkFitter {
 public:
  LinkFitter(std::string_view curve, std::span<const Timing> timings, Cluster& cluster,
             Calibration& calibration)
      : curve_(curve),
        network_(curve == "network"),
        cluster_(cluster),
        calibration_(calibration),
        rate_(network_ ? cluster.node_network_gbit : cluster.gpu.scale_up_gb_s),
        links_(network_ ? cluster.gpus_per_node : 1) {
    std::ranges::copy_if(timings, std::back_inserter(all_),
                         [curve](const Timing& each) { return curve_of(each.call) == curve; });
    std::ranges::copy_if(all_, std::back_inserter(large_),
                         [this](const Timing& each) { return is_large(each); });
  }

  std::optional<RateBounds> fit() {
    if (all_.empty()) return std::nullopt;
    if (large_.empty()) return fit_latency_alone();
    scan_rate();
    fit_constants(shown_constants());
    const double share = share_in_use(large_);
    if (share == 1) return std::nullopt;
    return RateBounds{share * rate_ / links_, rate_ / links_};
  }

 private:
  [[nodiscard]] bool is_large(const Timing& timing) const {
    const CollectiveCall& message = message_of(timing);
    if (message.bytes >= kAlwaysLarge) return true;
    Seconds shortest_s = timing.time_s;
    for (const Timing& other : all_) {
      if (message_of(other).collective == message.collective &&
          message_of(other).group == message.group)
        shortest_s = std::min(shortest_s, other.time_s);
    }
    const Seconds latency_s =
        call_time(CollectiveCall{message.collective, 1, message.group}, cluster_, calibration_);
    return timing.time_s >= std::max(kLatenciesOfLarge * latency_s, kGrowthOfLarge * shortest_s);
  }

  // A few of a node's GPUs cannot show whether the others have NICs of their own.
  [[nodiscard]] double share_in_use(const std::vector<Timing>& timings) const {
    if (!network_) return 1;
    int local = 0;
    for (const Timing& timing : timings) local = std::max(local, message_of(timing).group.local);
    return std::min(1.0, 1.0 * local / cluster_.nvlink_domain);
  }

  [[nodiscard]] double error(const Timing& timing) const {
    return std::log(call_time(timing.call, cluster_, calibration_) / timing.time_s);
  }

  // The rate at which the bytes alone would take all of some message's time.
  [[nodiscard]] double least_rate() const {
    LinkRates rates = link_rates(cluster_);
    if (network_) rates.scale_up = std::numeric_limits<double>::infinity();
    double least = 0;
    for (const Timing& timing : all_) {
      const auto& [collective, bytes, group] = message_of(timing);
      const auto [transfer_s, latency_s] =
          collective_parts(collective, bytes, group, rates, calibration_);
      least = std::max(least, rate_ * transfer_s / timing.time_s);
    }
    return least * share_in_use(all_);
  }

  // The messages' slope is fitted too, so that the latency does not stand in for it, and dropped.
  RateBounds fit_latency_alone() {
    const double stated = rate_;
    const double least = std::min(least_rate(), links_ * kFastestLink);
    rate_ = least / share_in_use(all_);  // from above, the other kind of link would hide it
    std::vector<Constant> unknowns = shown_constants();
    unknowns.push_back({"rate", &rate_, links_ * kSlowestLink, links_ * kFastestLink});
    fit_constants(unknowns);
    rate_ = std::max(stated, least);
    return {.least = least / links_};
  }

  // The link's own rate moves first, so that collectives that were not timed follow those that
  // were. It is scanned, since the error has no slope while the other kind of link is the limit.
  void scan_rate() {
    double largest = 0;
    for (const Timing& timing : large_) largest = std::max(largest, message_of(timing).bytes);
    std::vector<Timing> top = large_;
    std::erase_if(
        top, [&](const Timing& each) { return message_of(each).bytes < kLargeShare * largest; });
    const double stated = rate_;
    std::pair best{std::numeric_limits<double>::infinity(), stated};
    for (int step = -kRateSteps; step <= kRateSteps; ++step) {
      rate_ = std::clamp(stated * std::pow(kRateStep, step), links_ * kSlowestLink,
                         links_ * kFastestLink);
      double cost = kRateStiffness * std::abs(std::log(rate_ / stated));
      for (const Timing& timing : top)
        cost += std::abs(error(timing)) / static_cast<double>(top.size());
      best = std::min(best, {cost, rate_});
    }
    rate_ = best.second;
  }

  // Small messages show the latencies, large ones their own collective's efficiency, both together
  // the way from one to the other, and groups of several sizes the crowding.
  [[nodiscard]] std::vector<Constant> shown_constants() const {
    std::set<std::string> shown;
    std::set<int> sizes;
    for (const Timing& timing : large_) {
      shown.insert(efficiency_of(message_of(timing).collective));
      sizes.insert(message_of(timing).group.local);
    }
    const bool small = large_.size() < all_.size();
    if (small) shown.insert({"latency_s", "hop_s", "ring_step_s"});
    if (small && !large_.empty()) shown.insert({"small_slowdown", "large_latency"});
    if (sizes.size() > 1) shown.insert("crowding");
    std::vector<Constant> constants = constants_of(calibration_, curve_);
    std::erase_if(constants, [&](const Constant& each) {
      return !shown.contains(each.name.substr(curve_.size() + 1));
    });
    return constants;
  }

  void fit_constants(const std::vector<Constant>& unknowns) const {
    fit_least_squares(unknowns, [this](std::vector<Residual>& residuals) {
      for (const Timing& timing : all_) residuals.push_back({error(timing)});
    });
  }

  std::string_view curve_;
  bool network_;
  const Cluster& cluster_;
  Calibration& calibration_;
  double& rate_;  // in the cluster
  double links_;  // the GPUs that share that rate
  std::vector<Timing> all_;
  std::vector<Timing> large_;
};

}  // namespace

std::optional<RateBounds> fit_link(std::string_view curve, std::span<const Timing> timings,
                                   Cluster& cluster, Calibration& calibration) {
  return LinkFitter(curve, timings, cluster, calibration).fit();
}

}  // namespace autotune
