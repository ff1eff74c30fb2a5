#include "serving/estimate.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

#include "model/core/architecture.h"
#include "model/hardware/kernel_time.h"
#include "model/layers/counts.h"
#include "model/layers/quantization.h"
#include "serving/cache.h"
#include "serving/engine.h"
#include "serving/load.h"
#include "serving/memory.h"
#include "serving/settings.h"

namespace autotune {
namespace {

constexpr double kMilliseconds = 1e3;
constexpr int kLoadsPerDoubling = 8;
constexpr double kSameThroughput = 0.99;  // a heavier load for less than this only adds waiting

LoadPoint point_of(const Serving& serving, const Served& served, int concurrency) {
  return {concurrency, kMilliseconds * served.first_token_s,
          kMilliseconds * total_time(served.token),
          1.0 * concurrency * serving.output_tokens / served.request_s};
}

int of_all_replicas(const Layout& layout, int requests) {
  return static_cast<int>(std::fmin(1.0 * requests * layout.dp, std::numeric_limits<int>::max()));
}

LoadPoint point_at(Replica& replica, int requests, int room) {
  return point_of(replica.problem.serving, serve(replica, requests, room),
                  of_all_replicas(replica.layout, requests));
}

// Every count up to 16, and then eight to each doubling.
int next_load(int requests) {
  return requests +
         std::max(1, static_cast<int>(std::bit_floor(1U * requests)) / kLoadsPerDoubling);
}

// The loads that meet the targets, lightest first. Latency grows with the load, so the last is
// found by bisection.
std::vector<LoadPoint> loads_within_targets(Replica& replica, int room) {
  std::vector<LoadPoint> points;
  int most = 0;
  int too_many = room + 1;
  const auto try_load = [&](int requests) {
    const LoadPoint point = point_at(replica, requests, room);
    const bool meets = target_ratio(replica.problem.serving, point) <= 1;
    if (meets) points.push_back(point);
    (meets ? most : too_many) = requests;
  };
  while (most < room && too_many > room) try_load(std::min(room, next_load(most)));
  while (too_many - most > 1) try_load((most + too_many) / 2);
  return points;
}

// Requests of one replica: the fewest that have the best throughput, or 1 if all miss a target.
int best_load(Replica& replica, int room) {
  const std::vector<LoadPoint> points = loads_within_targets(replica, room);
  double best = 0;
  for (const LoadPoint& point : points) best = std::max(best, point.output_tokens_per_s);
  for (const LoadPoint& point : points) {
    if (point.output_tokens_per_s >= kSameThroughput * best)
      return point.concurrency / replica.layout.dp;
  }
  return 1;
}

// Of the linear layers. Only a token that is sampled goes through the head.
double request_flops(const ServingProblem& problem, double active_parameters) {
  const Model& model = problem.model;
  const double table = 1.0 * model.vocab * model.hidden;
  const double positions =
      model.positions == Positions::learned ? 1.0 * model.max_positions * model.hidden : 0;
  const double layers = active_parameters - positions - (model.tied_embeddings ? 1 : 2) * table;
  return 2 * (layers * (problem.request_tokens() - 1) + table * problem.serving.output_tokens);
}

Stage served_stage(Replica& replica, const Capacity& capacity, std::size_t index) {
  const ServingProblem& problem = replica.problem;
  const ServedStage& layers = replica.stages()[index];
  const ServedMemory& memory = capacity.stages[index];
  double parameters = 0;
  for (int block = 0; block < replica.blocks(); ++block) {
    for (const Operator& op : replica.operators(block, 1)) {
      const bool shared =
          op.role == Role::head && problem.model.tied_embeddings && replica.layout.pp == 1;
      parameters += shared ? 0 : layers.blocks[block] * op.parameters;
    }
  }
  const double cache = capacity.bytes[index];
  const double longest =
      request_bytes(replica, layers, problem.serving.max_model_len, tokens_in_flight(replica));
  const Bytes peak = to_bytes(memory.warmup_peak() - memory.outside + cache);
  return {.layers = layers.layers,
          .chunk_layers = {layers.layers},
          .parameters = std::llround(parameters),
          .peak_allocated_bytes = peak,
          .peak_reserved_bytes = peak,
          .required_bytes = to_bytes(memory.warmup_peak() + std::max(cache, longest)),
          .memory = {.weights = to_bytes(memory.weights),
                     .activations = to_bytes(memory.activations),
                     .logits = to_bytes(memory.logits),
                     .kv_cache = to_bytes(cache)}};
}

ServingFigures cache_figures(const Replica& replica, const Capacity& capacity) {
  const ServingProblem& problem = replica.problem;
  const ServedStage& fullest = replica.stages()[capacity.fullest];
  return {
      .settings = problem.serving,
      .token_exchange = token_exchange_of(problem, replica.layout),
      .kv_bytes_per_token = to_bytes(bytes_per_token(replica, fullest)),
      .kv_bytes_per_request = to_bytes(request_bytes(replica, fullest, problem.request_tokens())),
      .warmup_peak_bytes = to_bytes(capacity.stages[capacity.fullest].warmup_peak()),
      .kv_blocks = to_bytes(capacity.pages),
      .kv_tokens = to_bytes(capacity.pages * problem.serving.block_size * replica.layout.dp),
      .kv_window_share = capacity.window_share,
      .longest_request = std::llround(capacity.longest_request),
      .max_concurrency = of_all_replicas(replica.layout, capacity.requests)};
}

void add_load(Estimate& result, ServingFigures& figures, Replica& replica, int room) {
  const ServingProblem& problem = replica.problem;
  const Serving& serving = problem.serving;
  const Layout& layout = replica.layout;
  const int concurrency = serving.concurrency > 0
                              ? serving.concurrency
                              : of_all_replicas(layout, best_load(replica, room));
  const Served served = serve_all(replica, concurrency, room);
  LoadPoint& point = figures;
  point = point_of(serving, served, concurrency);
  figures.meets_targets = target_ratio(serving, point) <= 1;
  figures.cost_per_million_tokens = 1e6 / point.output_tokens_per_s / 3600 * problem.cluster.gpus *
                                    problem.cluster.price_per_gpu_hour;
  for (int each = 1; each < 2 * room; each *= 2)
    figures.curve.push_back(point_at(replica, std::min(each, room), room));

  result.time = served.token;
  result.step_s = total_time(served.token);
  result.step_s_range = {result.step_s * std::exp(-problem.constants.error),
                         result.step_s * std::exp(problem.constants.error)};
  result.tokens_per_s = point.output_tokens_per_s;
  result.mfu = request_flops(problem, static_cast<double>(result.active_parameters)) *
               point.concurrency /
               (served.request_s * problem.cluster.gpus *
                peak_flops(problem.cluster.gpu, fastest_arithmetic(problem)));
}

std::string overflow_note(const Serving& serving, const Capacity& capacity) {
  const ServedMemory& fullest = capacity.stages[capacity.fullest];
  if (capacity.longest_request == 0) {
    return fmt::format(
        "The weights take {:.1f} GiB and the warm-up {:.1f} GiB more, which leaves no cache; use "
        "more GPUs for each replica, or narrower weights.",
        fullest.weights / kGiB, (fullest.warmup_peak() - fullest.weights) / kGiB);
  }
  return fmt::format(
      "A request of {} tokens does not fit in the cache; the longest that does has {:.0f}. Keep "
      "serving.max_model_len and the request within that, or give the cache more memory.",
      serving.max_model_len, capacity.longest_request);
}

std::vector<std::string> serving_notes(const Replica& replica, const Capacity& capacity,
                                       const Estimate& result) {
  const ServingProblem& problem = replica.problem;
  const Serving& serving = problem.serving;
  const ServingFigures& figures = result.serving.value();
  std::vector<std::string> notes;
  const auto add = [&notes](bool holds, std::string note) {
    if (holds) notes.push_back(std::move(note));
  };
  add(!result.fits, overflow_note(serving, capacity));
  add(result.tight,
      "Little memory is left for the CUDA context and graphs; lower serving.memory_fraction or "
      "max_memory.");
  add(figures.max_concurrency > 0 && serving.concurrency > figures.max_concurrency,
      fmt::format(
          "Only {} of the {} requests run at once, and the first token includes the others' wait.",
          figures.max_concurrency, serving.concurrency));
  add(problem.towers.has(Cache::window) && !traits_of(serving.engine).splits_pools,
      "kv_tokens charges every layer in full, as engines log it. The requests that fit count only "
      "a window's blocks.");
  add(capacity.window_share > 0,
      fmt::format("kv_tokens is the pool of the layers with full attention. That of the layers "
                  "with a window holds {:.1f}% as many.",
                  100 * capacity.window_share));
  add(figures.token_exchange == TokenExchange::all_gather,
      "The replicas that share experts gather all of each other's tokens, so a larger "
      "serving.max_prefill_tokens takes much memory.");
  add(problem.measured.contains(replica.layout.tp) && attention_ranks(replica.layout) == 1,
      "The warm-up peak is the profile's.");
  add(replica.layout.pp > 1 || replica.layout.ep > 1,
      "No measured run checks the times of serving under pp or ep.");
  add(problem.model.kv_lora_rank > 0 && is_amd(problem.cluster.gpu.architecture),
      "MLA's time on this GPU is that of early 2025's kernels. Newer ones may be faster.");
  add(figures.concurrency > replica.layout.dp && !serving.static_batch,
      "The first token's time is for requests that arrive evenly. Bursts multiply it.");
  const WeightPrecision stored = stored_precision(problem.model);
  add(is_quantized(stored) && stored != serving.weight_precision,
      fmt::format("The model's checkpoint is in {}. This plan is for another one, in {}.",
                  name_of(stored), name_of(serving.weight_precision)));
  add(is_quantized(serving.weight_precision) && !fastest_arithmetic(problem).casts,
      fmt::format("The {} weights are read narrow and multiplied in 16 bits.",
                  name_of(serving.weight_precision)));
  add(serving.weight_precision > WeightPrecision::fp8,
      fmt::format("No measured run checks the times of {} weights.",
                  name_of(serving.weight_precision)));
  add(!problem.towers.untimed().empty(),
      fmt::format("The time of {} layers is an extrapolation.", problem.towers.untimed()));
  add(beyond_table(replica, 1.0 * figures.concurrency / replica.layout.dp / replica.layout.pp),
      std::string(kBeyondTable));
  notes.insert(notes.end(), problem.calibration.caveats.begin(), problem.calibration.caveats.end());
  return notes;
}

}  // namespace

double target_ratio(const Serving& serving, const LoadPoint& point) {
  return std::max(serving.max_ttft_ms > 0 ? point.ttft_ms / serving.max_ttft_ms : 0,
                  serving.max_tpot_ms > 0 ? point.tpot_ms / serving.max_tpot_ms : 0);
}

Estimate estimate_serving(const ServingProblem& open, const Layout& layout) {
  const ServingProblem problem = settled_for(open, layout);
  Replica replica(problem, layout);
  const Capacity capacity = capacity_of(replica);
  const ParameterCount parameters = count_parameters(problem.model);
  Estimate result{.parameters = std::llround(parameters.total),
                  .active_parameters = std::llround(parameters.active),
                  .layout = layout,
                  .fits = capacity.longest_request >= problem.serving.max_model_len,
                  .capacity_bytes = problem.cluster.gpu.memory};
  for (std::size_t index = 0; index < capacity.stages.size(); ++index) {
    const Stage& stage = result.stages.emplace_back(served_stage(replica, capacity, index));
    result.peak_allocated_bytes = std::max(result.peak_allocated_bytes, stage.peak_allocated_bytes);
    result.required_bytes = std::max(result.required_bytes, stage.required_bytes);
  }
  result.peak_reserved_bytes = result.peak_allocated_bytes;
  result.tight = result.fits && static_cast<double>(result.capacity_bytes - result.required_bytes) <
                                    kLeastHeadroom;

  ServingFigures& figures = result.serving.emplace(cache_figures(replica, capacity));
  if (!problem.limits_length) figures.settings.max_model_len = 0;
  if (capacity.requests > 0) add_load(result, figures, replica, capacity.requests);
  result.notes = serving_notes(replica, capacity, result);
  return result;
}

}  // namespace autotune
