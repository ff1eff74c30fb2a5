#pragma once

// The engine's side: its layouts, its memory and the time of a step's rollouts.

#include <map>
#include <memory>

#include "rl/drain.h"
#include "rl/problem.h"
#include "serving/replica.h"

namespace autotune {

// Bytes on the engine's fullest GPU.
struct EngineMemory {
  double fraction = 0;
  double weights = 0;
  double asleep = 0;     // its context, graphs and communicators
  double allocated = 0;  // while it runs, with a cache for one longest request at least
  double kv_tokens = 0;  // of one replica
  bool holds_request = false;

  [[nodiscard]] double awake() const { return asleep + allocated; }
};

// The engine on so many GPUs, under one legal layout.
class Generator {
 public:
  Generator(const RlProblem& problem, const Layout& layout);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  [[nodiscard]] const Layout& layout() const { return replica_.layout; }
  [[nodiscard]] const Serving& settings() const { return served_.serving; }

  // At the job's fraction, or else at the largest usual one that stays within `room`.
  const EngineMemory& memory_within(double room, bool alone);
  [[nodiscard]] bool extrapolates_profile() const;
  const Drained& run(const EngineMemory& memory, const Sample& sample);

 private:
  struct AtFraction {
    EngineMemory memory;
    DrainEngine engine;
    std::optional<Drained> drained;
  };

  AtFraction& at(double fraction);
  void price_steps();
  [[nodiscard]] Seconds step_s(double requests, double context) const;

  const RlProblem& problem_;
  ServingProblem served_;
  Replica replica_;
  std::map<double, AtFraction> fractions_;
  // A decoding step at each power of two of requests, and at evenly spaced contexts.
  static constexpr std::size_t kContexts = 4;
  std::vector<std::array<Seconds, kContexts>> steps_;
  Seconds prefill_token_s_ = 0;
};

// Keeps the generators of a problem, so that plans share them.
class Generators {
 public:
  explicit Generators(const RlProblem& problem) : problem_(problem) {}

  // One for each layout that the job admits on so many GPUs. Throws if none is legal.
  const std::vector<std::unique_ptr<Generator>>& on(int gpus);
  const Sample& sample();

 private:
  const RlProblem& problem_;
  std::map<int, std::vector<std::unique_ptr<Generator>>> by_gpus_;
  std::optional<Sample> sample_;
};

}  // namespace autotune
