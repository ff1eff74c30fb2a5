#include <algorithm>

#include "model/pipeline/one_f_one_b.h"

namespace autotune {
namespace {

// The running sum of what a stage's passes keep (forward) or free (backward). They come pp at a
// time on one chunk, and a run is as long as the chunks have one makeup. It only moves on, so that
// a whole sweep costs one step a run.
template <bool kBackward>
class RunningSum {
 public:
  RunningSum(const Pipeline& pipeline, int stage, const ChunkCosts& chunks)
      : chunks_(chunks),
        pp_(pipeline.pp),
        first_(kBackward ? stage + pipeline.chunks() - pp_ : stage),
        end_(kBackward ? stage - pp_ : stage + pipeline.chunks()),
        next_(first_) {
    enter_run();
  }

  // The sum over the passes before pass n, which becomes the current one.
  double before(int n) {
    while (n >= run_end_) {
      sum_ += (run_end_ - run_start_) * kept_;
      enter_run();
    }
    return sum_ + (n - run_start_) * kept_;
  }

  // Of the current pass.
  [[nodiscard]] double kept() const { return kept_; }
  [[nodiscard]] const Usage& peak() const { return *peak_; }
  [[nodiscard]] int last_of_run() const { return run_end_ - 1; }

 private:
  void enter_run() {
    const int makeup = chunks_.makeups[next_];
    run_start_ = run_end_;
    do {
      run_end_ += pp_;
      next_ += kBackward ? -pp_ : pp_;
    } while (next_ != end_ && chunks_.makeups[next_] == makeup);
    if (next_ == end_) next_ = first_;
    const PassCost& chunk = chunks_.passes[makeup];
    kept_ = chunk.kept.total();
    peak_ = kBackward ? &chunk.backward_peak : &chunk.forward_peak;
  }

  const ChunkCosts& chunks_;
  int pp_;
  int first_;  // a chunk, like the next two
  int end_;
  int next_;
  int run_start_ = 0;
  int run_end_ = 0;
  double sum_ = 0;
  double kept_ = 0;
  const Usage* peak_ = nullptr;
};

}  // namespace

// Slot n of the schedule is forward pass n, if there is one, and then backward pass n - warmup.
// While neither changes its makeup, memory is linear in n, so only the ends of such stretches can
// be the peak. After the warm-up the pattern repeats every pp * vpp slots.
Usage OneFOneB::peak_in_flight(const Pipeline& pipeline, int stage, const ChunkCosts& chunks,
                               WalkStorage& /*storage*/) const {
  const int warmup = warmup_passes(pipeline, stage);
  const int period = pipeline.pp * pipeline.vpp;
  const int passes = static_cast<int>(
      std::min<long long>(1LL * pipeline.micro_batches * pipeline.vpp, warmup + period));
  const int slots = warmup + std::min(passes, period);
  RunningSum<false> forward(pipeline, stage, chunks);
  RunningSum<true> backward(pipeline, stage, chunks);
  const Usage* peak = &forward.peak();
  double beside = 0;
  double most = 0;
  const auto raise = [&](const Usage& own, double held) {
    if (held + own.total() <= most) return;
    most = held + own.total();
    peak = &own;
    beside = held;
  };

  // In the warm-up memory only grows, so a run's last pass is its peak.
  for (int n = 0; n < warmup; ++n) {
    forward.before(n);
    n = std::min(forward.last_of_run(), warmup - 1);
    raise(forward.peak(), forward.before(n));
  }

  for (int n = warmup; n < slots; ++n) {
    const double held = forward.before(std::min(n, passes)) - backward.before(n - warmup);
    int last = std::min(slots - 1, warmup + backward.last_of_run());
    if (n < passes) last = std::min({last, passes - 1, forward.last_of_run()});
    const double growth = (n < passes ? forward.kept() : 0) - backward.kept();
    const double highest = held + (last - n) * std::max(growth, 0.0);
    if (n < passes) raise(forward.peak(), highest);
    raise(backward.peak(), highest + growth);
    n = last;
  }
  return peak->plus({.activations = beside});
}

int OneFOneB::least_in_flight(const Pipeline& pipeline, int stage) const {
  const int in_last_chunk = warmup_passes(pipeline, stage) + 1 - (pipeline.vpp - 1) * pipeline.pp;
  return std::min({in_last_chunk, pipeline.pp, pipeline.micro_batches});
}

}  // namespace autotune
