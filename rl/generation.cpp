#include "rl/generation.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "rl/defaults.h"
#include "serving/cache.h"
#include "serving/memory.h"
#include "serving/rules.h"
#include "serving/settings.h"
#include "serving/step_time.h"

namespace autotune {
namespace {

// In hundredths of the GPU. An engine that shares it leaves more for what the trainer fragments.
constexpr int kMostShared = 80;
constexpr int kMostAlone = 90;
constexpr int kUsualStep = 5;

ServingProblem served_on(const RlProblem& problem, const Layout& layout) {
  ServingProblem served = problem.engine.value();
  served.cluster.gpus = layout.tp * layout.pp * layout.dp;
  return settled_for(std::move(served), layout);
}

std::vector<int> pinned_or(int pinned, std::vector<int> usual) {
  return pinned > 0 ? std::vector{pinned} : std::move(usual);
}

}  // namespace

Generator::Generator(const RlProblem& problem, const Layout& layout)
    : problem_(problem), served_(served_on(problem, layout)), replica_(served_, layout) {}

Generator::AtFraction& Generator::at(double fraction) {
  const auto [entry, is_new] = fractions_.try_emplace(fraction);
  AtFraction& found = entry->second;
  if (!is_new) return found;
  Serving& serving = served_.serving;
  serving.memory_fraction = fraction;
  const Capacity capacity = capacity_of(replica_);
  EngineMemory& memory =
      found.memory = {.fraction = fraction,
                      .kv_tokens = std::fmax(0, capacity.pages) * serving.block_size,
                      .holds_request = capacity.longest_request >= serving.max_model_len};
  for (std::size_t index = 0; index < capacity.stages.size(); ++index) {
    const ServedMemory& stage = capacity.stages[index];
    const double longest = request_bytes(replica_, replica_.stages()[index], serving.max_model_len,
                                         tokens_in_flight(replica_));
    memory.weights = std::max(memory.weights, stage.weights);
    memory.asleep = stage.outside + kLeastHeadroom;
    memory.allocated = std::max(memory.allocated, stage.warmup_peak() - stage.outside +
                                                      std::max(capacity.bytes[index], longest));
  }
  if (!memory.holds_request) return found;

  // Windows and states make a request's bytes a curve of its length. This is its tangent's line
  // over the lengths that most requests have.
  const ServedStage& fullest = replica_.stages()[capacity.fullest];
  const double block = serving.block_size;
  const double low =
      block * std::ceil((serving.input_tokens + serving.output_tokens / 4.0) / block);
  const double high = low + block * std::ceil(serving.output_tokens / block);
  const double low_bytes = request_bytes(replica_, fullest, low);
  const double token =
      std::fmax(1, (request_bytes(replica_, fullest, high) - low_bytes) / (high - low));
  found.engine = {.max_batch = serving.max_batch,
                  .cache_tokens = capacity.bytes[capacity.fullest] / token,
                  .request_tokens = low_bytes / token - low + block / 2,
                  .prompt_tokens = serving.input_tokens};
  return found;
}

const EngineMemory& Generator::memory_within(double room, bool alone) {
  if (const double stated = problem_.rl.rollout.memory_fraction; stated > 0)
    return at(stated).memory;
  const auto device = static_cast<double>(served_.cluster.gpu.memory);
  const int most = alone ? kMostAlone : kMostShared;
  const EngineMemory& largest = at(most / 100.0).memory;
  const double over = std::fmax(0, largest.awake() - room);
  const int fits = most - static_cast<int>(std::fmin(most - 1, std::ceil(100 * over / device)));
  const EngineMemory& round = at(std::max(1, fits / kUsualStep * kUsualStep) / 100.0).memory;
  return round.holds_request ? round : at(fits / 100.0).memory;
}

void Generator::price_steps() {
  const Serving& serving = served_.serving;
  const int most = std::min(serving.max_batch, ceil_div(problem_.rl.rollouts, layout().dp));
  const double span = serving.max_model_len - serving.input_tokens;
  for (double requests = 1; requests <= 2 * most; requests *= 2) {
    const int batches = static_cast<int>(std::fmin(layout().pp, requests));
    auto& row = steps_.emplace_back();
    for (std::size_t i = 0; i < kContexts; ++i) {
      const double context = serving.input_tokens + span * static_cast<double>(i) / (kContexts - 1);
      row.at(i) = total_time(
          step_time(replica_, {.decoding = requests / batches, .context = context}, batches));
    }
  }
  const double chunk = std::fmin(serving.max_prefill_tokens, 1.0 * most * serving.input_tokens);
  prefill_token_s_ =
      total_time(step_time(replica_, {.prefill = chunk, .others_prefill = chunk}, 1)) / chunk;
}

Seconds Generator::step_s(double requests, double context) const {
  const Serving& serving = served_.serving;
  const unsigned fewer = std::bit_floor(static_cast<unsigned>(requests));
  const auto row = static_cast<std::size_t>(std::countr_zero(fewer));
  const double place = (context - serving.input_tokens) * (kContexts - 1) /
                       (serving.max_model_len - serving.input_tokens);
  const std::size_t column = std::min(static_cast<std::size_t>(place), kContexts - 2);
  const auto along = [&](const auto& times) {
    return std::lerp(times[column], times[column + 1], place - static_cast<double>(column));
  };
  const RlConstants& constants = problem_.constants;
  const Seconds gpu_s = std::lerp(along(steps_[row]), along(steps_[row + 1]), requests / fewer - 1);
  return std::max(gpu_s, served_.model.layers * constants.layer_host_s) + constants.step_host_s +
         layout().tp * constants.rank_host_s + requests * constants.token_host_s;
}

bool Generator::extrapolates_profile() const {
  return beyond_table(
      replica_, std::min(served_.serving.max_batch, ceil_div(problem_.rl.rollouts, layout().dp)));
}

const Drained& Generator::run(const EngineMemory& memory, const Sample& sample) {
  AtFraction& found = at(memory.fraction);
  if (found.drained) return *found.drained;
  if (steps_.empty()) price_steps();
  found.engine.prefill_token_s = prefill_token_s_;
  found.engine.step_s = [this](double requests, double context) {
    return step_s(requests, context);
  };
  // A plan that does not fit is timed as if each request in turn did.
  if (!memory.holds_request) {
    found.engine.max_batch = 1;
    found.engine.prompt_tokens = served_.serving.input_tokens;
    found.engine.cache_tokens = served_.serving.max_model_len;
  }
  return found.drained.emplace(drain(found.engine, sample, layout().dp));
}

// No measured run has a pipeline, or experts that span replicas, so those are only taken if stated.
const std::vector<std::unique_ptr<Generator>>& Generators::on(int gpus) try {
  if (const auto known = by_gpus_.find(gpus); known != by_gpus_.end()) return known->second;
  const Rollout& rollout = problem_.rl.rollout;
  if (const double replica = std::fmax(1, rollout.tp) * std::fmax(1, rollout.pp);
      std::fmod(gpus, replica) != 0) {
    throw Error(
        "layout.tp",
        fmt::format("layout.tp x pp = {} does not divide the engine's {} GPUs; use a divisor",
                    replica, gpus),
        ErrorKind::illegal_layout);
  }
  ServingProblem served = problem_.engine.value();
  served.cluster.gpus = gpus;
  std::vector<std::unique_ptr<Generator>> all;
  for (const Layout& layout : served_layouts(served, {.tp = pinned_or(rollout.tp, {}),
                                                     .pp = pinned_or(rollout.pp, {1}),
                                                     .ep = pinned_or(rollout.ep, {})})) {
    if (rollout.ep > 0 || layout.ep == 1 || layout.ep == layout.tp)
      all.push_back(std::make_unique<Generator>(problem_, layout));
  }
  return by_gpus_[gpus] = std::move(all);
} catch (const Error& error) {
  throw of_rollout(error);
}

const Sample& Generators::sample() {
  return sample_ ? *sample_ : sample_.emplace(Lengths(problem_.rl), problem_.rl.rollouts);
}

}  // namespace autotune
