#include "rl/drain.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <queue>
#include <span>

namespace autotune {
namespace {

constexpr int kSampledRequests = 8192;
constexpr int kMostBatches = 32;

// Goes from one event to the next: a request ends, or the cache is full.
class ReplicaRun {
 public:
  ReplicaRun(const DrainEngine& engine, std::span<const int> lengths)
      : engine_(engine), lengths_(lengths), made_(lengths.size()), ends_(lengths.size()) {
    for (std::size_t request = 0; request < lengths.size(); ++request) waiting_.push_back(request);
  }

  Drained run() {
    for (admit(); running_ > 0; admit()) {
      while (ends_[endings_.top().second] != endings_.top().first) endings_.pop();
      const auto [end, request] = endings_.top();
      const double free = engine_.cache_tokens - running_ * engine_.request_tokens - held_;
      const double steps =
          running_ == 1 ? end - now_ : std::min(end - now_, std::floor(free / running_));
      if (steps > 0) decode(steps);
      if (now_ < end) {
        preempt();
        continue;
      }
      leave(request);
      if (++ended_ == (lengths_.size() + 1) / 2) result_.half_s = result_.seconds;
    }
    return result_;
  }

 private:
  void admit() {
    while (!waiting_.empty() && running_ < engine_.max_batch) {
      const std::size_t request = waiting_.front();
      const double tokens = engine_.prompt_tokens + made_[request];
      const double needed = held_ + tokens + (running_ + 1) * (engine_.request_tokens + 1);
      if (running_ > 0 && needed > engine_.cache_tokens) return;
      waiting_.pop_front();
      ends_[request] = now_ + lengths_[request] - made_[request];
      endings_.emplace(ends_[request], request);
      admitted_.push_back(request);
      held_ += tokens;
      ++running_;
      result_.seconds += tokens * engine_.prefill_token_s;
    }
  }

  void decode(double steps) {
    result_.seconds += steps * engine_.step_s(running_, held_ / running_ + steps / 2);
    held_ += steps * running_;
    now_ += steps;
  }

  void leave(std::size_t request) {
    made_[request] = lengths_[request] - (ends_[request] - now_);
    held_ -= engine_.prompt_tokens + made_[request];
    ends_[request] = 0;
    --running_;
  }

  void preempt() {
    while (ends_[admitted_.back()] == 0) admitted_.pop_back();
    leave(admitted_.back());
    waiting_.push_front(admitted_.back());
    admitted_.pop_back();
  }

  using Ending = std::pair<double, std::size_t>;

  const DrainEngine& engine_;
  std::span<const int> lengths_;
  std::vector<double> made_;  // tokens, when the request last left the batch
  std::vector<double> ends_;  // the step, if it is running
  std::deque<std::size_t> waiting_;
  std::vector<std::size_t> admitted_;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings_;
  double running_ = 0;
  double held_ = 0;  // tokens
  double now_ = 0;   // in steps
  std::size_t ended_ = 0;
  Drained result_;
};

double cache_use(const DrainEngine& engine, std::span<const int> lengths) {
  std::vector<int> first(
      lengths.begin(),
      lengths.begin() + std::min<std::ptrdiff_t>(std::ssize(lengths), engine.max_batch));
  std::ranges::sort(first, std::greater<>());
  double most = 0;
  double running = 0;
  for (const int length : first)
    most = std::max(most, ++running * (engine.request_tokens + engine.prompt_tokens + length));
  return most / engine.cache_tokens;
}

// Beyond the sample, a replica's queue moves at the pace of the sample's second half.
Drained extrapolated(const DrainEngine& engine, std::span<const int> batch, double requests) {
  Drained whole = ReplicaRun(engine, batch).run();
  const auto size = static_cast<double>(batch.size());
  const Seconds half_s = ReplicaRun(engine, batch.first(batch.size() / 2)).run().seconds;
  const Seconds more_s = (whole.seconds - half_s) * (requests - size) / (size / 2);
  whole.seconds += more_s;
  whole.half_s += more_s / 2;
  return whole;
}

Drained slowest_replica(const DrainEngine& engine, std::span<const int> batch, int requests) {
  const auto each = static_cast<std::size_t>(requests);
  if (each > batch.size()) return extrapolated(engine, batch, requests);
  Drained slowest;
  for (std::size_t first = 0; first < batch.size(); first += each) {
    const Drained one =
        ReplicaRun(engine, batch.subspan(first, std::min(each, batch.size() - first))).run();
    if (one.seconds > slowest.seconds) slowest = one;
  }
  return slowest;
}

}  // namespace

Sample::Sample(const Lengths& lengths, int all_rollouts)
    : rollouts(all_rollouts),
      batches(lengths.batches(std::clamp(kSampledRequests / rollouts, 1, kMostBatches),
                              std::min(rollouts, kSampledRequests))) {}

Drained drain(const DrainEngine& engine, const Sample& sample, int replicas) {
  const int requests = ceil_div(sample.rollouts, replicas);
  const auto count = static_cast<double>(sample.batches.size());
  Drained mean;
  for (const std::span<const int> batch : sample.batches) {
    const Drained slowest = slowest_replica(engine, batch, requests);
    mean.seconds += slowest.seconds / count;
    mean.half_s += slowest.half_s / count;
    mean.longest += std::ranges::max(batch) / count;
    mean.cache_use +=
        cache_use(engine, batch.first(std::min<std::size_t>(requests, batch.size()))) / count;
  }
  return mean;
}

}  // namespace autotune
