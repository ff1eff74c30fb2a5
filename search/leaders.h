#pragma once

#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <tuple>
#include <vector>

#include "autotune/layout.h"
#include "model/pipeline/split.h"

namespace autotune {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

// Among the layouts that have the same sizes.
struct Position {
  std::pair<PipelineSchedule, int> chunks;  // the schedule and vpp
  std::size_t variant = 0;
  std::size_t split = 0;
  std::size_t option = 0;  // of recomputation
  int layers = 0;          // recomputed in each chunk

  auto operator<=>(const Position&) const = default;
};

struct Candidate {
  double cost = kNever;  // lower is better
  Layout layout;         // but for its split
  Split split;
  Position position;

  // A total order, so that the result depends on neither threads nor pruning. Of two equal plans
  // the one with less model parallelism wins.
  [[nodiscard]] auto key() const {
    return std::tie(cost, layout.pp, layout.tp, layout.cp, layout.etp, layout.ep,
                    layout.micro_batch, position);
  }
  bool operator<(const Candidate& other) const { return key() < other.key(); }
};

// The best candidates so far, shared by the threads.
class Leaders {
 public:
  // A candidate that costs less than `enough` ends the search: no other can enter.
  explicit Leaders(std::size_t places, double enough = 0) : places_(places), enough_(enough) {}

  // A candidate that costs more cannot enter.
  [[nodiscard]] double threshold() const { return threshold_.load(std::memory_order_relaxed); }

  [[nodiscard]] double enough() const { return enough_; }

  void offer(Candidate candidate) {
    const std::lock_guard lock(mutex_);
    best_.insert(std::upper_bound(best_.begin(), best_.end(), candidate), std::move(candidate));
    if (best_.size() > places_) best_.pop_back();
    if (best_.size() == places_) lower_threshold(best_.back().cost);
    if (best_.front().cost < enough_) lower_threshold(0);
  }

  // If enough candidates are known to cost no more. Not while another thread offers.
  void lower_threshold(double cost) { threshold_ = std::min(threshold(), cost); }

  // Once the threads have ended.
  [[nodiscard]] const std::vector<Candidate>& best() const { return best_; }

 private:
  std::size_t places_;
  double enough_;
  std::mutex mutex_;
  std::vector<Candidate> best_;
  std::atomic<double> threshold_ = kNever;
};

}  // namespace autotune
