// The schedules that are an order of passes and nothing more. Each is PyTorch's of that name.

#include <algorithm>
#include <array>

#include "model/pipeline/schedule.h"

namespace autotune {
namespace {

// Numbers the passes of each chunk, and keeps the weight gradients that are put off in a queue.
class PassList {
 public:
  explicit PassList(const Pipeline& pipeline)
      : micro_batches_(pipeline.micro_batches), next_(2 * static_cast<std::size_t>(pipeline.vpp)) {
    passes_.reserve(3 * static_cast<std::size_t>(pipeline.vpp) * micro_batches_);
    put_off_.reserve(2 * static_cast<std::size_t>(pipeline.pp));
  }

  void forward(int chunk) { add({.chunk = chunk}); }
  void backward(int chunk) { add({.backward = true, .chunk = chunk}); }
  void input(int chunk) {
    put_off_.push_back(add({.backward = true, .chunk = chunk, .gradients = Gradients::input}));
  }
  void pair(int forward_chunk, int backward_chunk) {
    add({.chunk = forward_chunk, .paired = true});
    backward(backward_chunk);
  }
  // The oldest that is put off, of this chunk or of any.
  void weights(int chunk = -1) {
    const auto oldest = std::ranges::find_if(
        put_off_, [chunk](const Pass& pass) { return chunk < 0 || pass.chunk == chunk; });
    if (oldest == put_off_.end()) return;
    oldest->gradients = Gradients::weights;
    if (oldest->micro_batch < micro_batches_) passes_.push_back(*oldest);
    put_off_.erase(oldest);
  }
  void all_weights(int chunk = -1) {
    for (std::size_t left = put_off_.size(); left > 0; --left) weights(chunk);
  }

  std::vector<Pass> take() { return std::move(passes_); }

 private:
  // A schedule may run dry for micro-batches that a short step does not have.
  Pass add(Pass pass) {
    pass.micro_batch = next_[2 * pass.chunk + (pass.backward ? 1 : 0)]++;
    if (pass.micro_batch < micro_batches_) passes_.push_back(pass);
    return pass;
  }

  int micro_batches_;
  std::vector<int> next_;
  std::vector<Pass> passes_;
  std::vector<Pass> put_off_;
};

void repeat(int times, const auto& work) {
  for (int i = 0; i < times; ++i) work();
}

// All forward passes, and then all backward ones. With several chunks it is LoopedBFS.
class GPipe final : public Schedule {
 public:
  [[nodiscard]] std::vector<Pass> order(const Pipeline& pipeline, int /*stage*/) const override {
    const int count = pipeline.micro_batches;
    std::vector<Pass> passes;
    for (int n = 0; n < count * pipeline.vpp; ++n) passes.push_back({false, n / count, n % count});
    for (int n = count * pipeline.vpp - 1; n >= 0; --n)
      passes.push_back({true, n / count, pipeline.vpp > 1 ? n % count : count - 1 - n});
    return passes;
  }
  [[nodiscard]] int warmup_passes(const Pipeline& pipeline, int /*stage*/) const override {
    return pipeline.micro_batches * pipeline.vpp - 1;
  }
  // Memory grows to the turn and falls from there, so only a chunk's last pass can be the peak.
  [[nodiscard]] Usage peak_in_flight(const Pipeline& pipeline, int stage, const ChunkCosts& chunks,
                                     WalkStorage& /*storage*/) const override {
    Usage peak;
    double held = 0;
    for (int index = 0; index < pipeline.vpp; ++index) {
      const PassCost& chunk = chunks.pass(pipeline.chunk_on(stage, index));
      held += pipeline.micro_batches * chunk.kept.total();
      for (const Usage& pass : {chunk.forward_peak, chunk.backward_peak})
        peak.raise_to(pass.plus({held - chunk.kept.total()}));
    }
    return peak;
  }
  [[nodiscard]] int least_in_flight(const Pipeline& pipeline, int /*stage*/) const override {
    return pipeline.micro_batches;
  }
  [[nodiscard]] bool waits_at_both_ends() const override { return true; }
};

// 1F1B, in which stage s puts each weight gradient off by s passes. With one chunk it is ZB-H1.
class ZeroBubble final : public Schedule {
 public:
  [[nodiscard]] std::vector<Pass> order(const Pipeline& pipeline, int stage) const override {
    const int passes = pipeline.micro_batches * pipeline.vpp;
    const int warmup = warmup_passes(pipeline, stage);
    const auto chunk_of = [&](int n) { return n / period(pipeline) % pipeline.vpp; };
    PassList list(pipeline);
    for (int n = 0; n < passes + warmup; ++n) {
      if (n < passes) list.forward(chunk_of(n));
      if (n >= warmup) list.input(pipeline.vpp - 1 - chunk_of(n - warmup));
      if (n >= warmup + stage) list.weights();
    }
    list.all_weights();
    return list.take();
  }
  [[nodiscard]] bool defers_weights() const override { return true; }
  // The micro-batches go through the chunks in rounds of at least pp.
  [[nodiscard]] int period(const Pipeline& pipeline) const override {
    if (pipeline.vpp == 1) return pipeline.pp;
    return pipeline.round > 0 ? pipeline.round : pipeline.micro_batches / round(pipeline);
  }
  [[nodiscard]] int round(const Pipeline& pipeline) const override {
    return pipeline.vpp == 1 ? 1 : std::max(1, pipeline.micro_batches / pipeline.pp);
  }
  [[nodiscard]] bool overlaps_sends(const Pipeline& /*pipeline*/) const override { return true; }
  [[nodiscard]] int warmup_passes(const Pipeline& pipeline, int stage) const override {
    return std::min((pipeline.vpp - 1) * period(pipeline) + pipeline.pp - 1 - stage,
                    pipeline.micro_batches * pipeline.vpp);
  }
  [[nodiscard]] int least_in_flight(const Pipeline& pipeline, int stage) const override {
    return std::min(pipeline.pp - stage, pipeline.micro_batches);
  }
};

// Each stage has a chunk on the way down and one on the way back, so the first has both ends.
class Vee : public Schedule {
 public:
  [[nodiscard]] int stage_of(const Pipeline& pipeline, int chunk) const override {
    return std::min(chunk, 2 * pipeline.pp - 1 - chunk);
  }
  [[nodiscard]] int chunk_on(const Pipeline& pipeline, int stage, int index) const override {
    return index == 0 ? stage : 2 * pipeline.pp - 1 - stage;
  }
  [[nodiscard]] bool overlaps_sends(const Pipeline& /*pipeline*/) const override { return true; }

 protected:
  static constexpr int kDown = 0;
  static constexpr int kBack = 1;
};

class ZeroBubbleVee final : public Vee {
 public:
  [[nodiscard]] std::vector<Pass> order(const Pipeline& pipeline, int stage) const override {
    const int later = pipeline.pp - stage;
    const int full = 2 * pipeline.pp - 1;  // micro-batches that fill it
    PassList list(pipeline);
    const auto both_gradients = [&list](int chunk) {
      list.input(chunk);
      list.weights(chunk);
    };
    repeat(2 * later - 1, [&] { list.forward(kDown); });
    repeat(stage, [&] {
      list.forward(kBack);
      list.forward(kDown);
    });
    repeat(later, [&] {
      list.forward(kBack);
      both_gradients(kBack);
    });
    repeat(std::max(full, pipeline.micro_batches) - pipeline.pp, [&] {
      list.forward(kDown);
      both_gradients(kDown);
      list.forward(kBack);
      both_gradients(kBack);
    });
    repeat(stage, [&] {
      list.input(kDown);
      list.input(kBack);
    });
    repeat(later, [&] { both_gradients(kDown); });
    list.all_weights(kBack);
    list.all_weights(kDown);
    return list.take();
  }
  [[nodiscard]] bool defers_weights() const override { return true; }
};

class DualPipeV final : public Vee {
 public:
  explicit DualPipeV(bool defers) : defers_(defers) {}

  [[nodiscard]] std::vector<Pass> order(const Pipeline& pipeline, int stage) const override {
    const int later = pipeline.pp - 1 - stage;
    PassList list(pipeline);
    const auto gradient = [&](int chunk, bool puts_off) {
      if (puts_off && defers_) return list.input(chunk);
      list.backward(chunk);
    };
    repeat(2 * later, [&] { list.forward(kDown); });
    repeat(stage + 1, [&] {
      list.forward(kDown);
      list.forward(kBack);
    });
    repeat(later, [&] {
      gradient(kBack, true);
      list.weights();
      list.forward(kBack);
    });
    for (int n = 0; n <= pipeline.micro_batches - 2 * pipeline.pp + stage; ++n) {
      if (n == 0 && later == 0) {  // the gradient is still on its way
        list.forward(kDown);
        list.backward(kBack);
      } else {
        list.pair(kDown, kBack);
      }
      list.pair(kBack, kDown);
    }
    repeat(later, [&] {
      list.backward(kBack);
      list.pair(kBack, kDown);
    });
    // The second half of these puts its weight gradients off.
    for (int n = 0; n < 2 * (stage + 1); ++n) gradient(n % 2 == 0 ? kBack : kDown, n > stage);
    repeat(later, [&] {
      list.weights();
      gradient(kDown, true);
    });
    list.all_weights();
    return list.take();
  }
  [[nodiscard]] bool defers_weights() const override { return defers_; }

 private:
  bool defers_;
};

}  // namespace

const Schedule& schedule_of(PipelineSchedule kind, bool may_defer) {
  static const GPipe gpipe;
  static const ZeroBubble zero_bubble;
  static const ZeroBubbleVee zbv;
  static const DualPipeV dual(true);
  static const DualPipeV whole_dual(false);
  const std::array<const Schedule*, 5> all{&one_f_one_b(), &gpipe, &zero_bubble, &zbv,
                                           may_defer ? &dual : &whole_dual};
  return *all.at(static_cast<std::size_t>(kind));
}

}  // namespace autotune
