#include "serving/memory.h"

#include <cmath>

#include "model/layers/forward.h"
#include "model/layers/layer_types.h"
#include "serving/cache.h"
#include "serving/engine.h"

namespace autotune {
namespace {

// DeepEP sends and receives, each in two buffers by turns, with room for all tokens at each expert.
constexpr double kDeepEpBuffers = 4;

// A bias stays in 16 bits.
double operator_bytes(const ServedStage& stage, const Block& block, const Operator& op) {
  double bytes = 2 * (op.parameters + op.padding);
  const auto* matmul = std::get_if<Matmul>(&op.work);
  if (matmul == nullptr) return bytes;
  const double weights = matmul->forward.n * matmul->forward.k * matmul->forward.batch;
  for (const auto& [format, share] : stage.formats.of(block, op))
    bytes += share * weights * (weight_bytes(format, op) - 2);
  return bytes;
}

double weights_of(Replica& replica, const ServedStage& stage) {
  const Model& model = replica.problem.model;
  const bool shares_table = model.tied_embeddings && stage.first;
  double bytes = 0;
  for (int block = 0; block < replica.blocks(); ++block) {
    for (const Operator& op : replica.operators(block, 1)) {
      if (op.role == Role::head && shares_table) continue;
      bytes += stage.blocks[block] * operator_bytes(stage, replica.towers().blocks[block], op);
    }
  }
  return bytes;
}

double free_bytes(const ServingProblem& problem, const ServedMemory& memory) {
  using Share = EngineTraits::Share;
  const Serving& serving = problem.serving;
  const auto device = static_cast<double>(problem.cluster.gpu.memory);
  const double peak = memory.warmup_peak();
  const Share share = traits_of(serving.engine).share;
  double free = static_cast<double>(serving.max_memory) - peak;
  if (serving.max_memory == 0) {
    const double counted = share == Share::everything ? peak : memory.weights + memory.outside;
    free = share == Share::what_is_free ? std::floor(serving.memory_fraction * (device - peak))
                                        : std::floor(serving.memory_fraction * device) - counted;
  }
  return std::min(free, device - static_cast<double>(problem.cluster.memory_margin) - peak) -
         static_cast<double>(serving.reserved_memory);
}

// What stays allocated for the experts. Fused kernels get room for every token that they are shown
// to choose only this rank's experts, and an all-gather shows them those of all replicas.
double expert_buffers(const Replica& replica) {
  const ServingProblem& problem = replica.problem;
  const Model& model = problem.model;
  const Layout& layout = replica.layout;
  const TokenExchange exchange = token_exchange_of(problem, layout);
  if (exchange == TokenExchange::deepep) {
    return kDeepEpBuffers * model.experts *
           replica.hidden_bytes(deepep_tokens(problem.serving.max_batch));
  }
  const bool gathers = exchange == TokenExchange::all_gather;
  if (!gathers && problem.serving.engine != Engine::vllm) return 0;
  const double tokens = 1.0 * problem.serving.max_prefill_tokens * attention_ranks(layout);
  const int width = model.expert_ffn_hidden / (layout.ep > 1 ? 1 : layout.tp);
  const double row = 1.0 * std::max(width, routed_width(model)) +
                     std::max(model.gated_mlp ? 2 * width : width, routed_width(model));
  return 2 * tokens * model.top_k * row + (gathers ? replica.hidden_bytes(tokens) : 0);
}

// The engine runs its largest prefill, and then samples for its largest batch while it holds the
// prefill's result. Logits are gathered, so tp does not shrink them.
WarmupPeak estimate_warmup(Replica& replica, const ServedStage& stage) {
  const ServingProblem& problem = replica.problem;
  const double tokens = problem.serving.max_prefill_tokens;
  const double hidden = replica.stream_bytes(tokens);
  // The experts' rows are in their own buffers, unless those are DeepEP's, for decoding alone.
  const bool buffered = expert_buffers(replica) > 0 &&
                        token_exchange_of(problem, replica.layout) != TokenExchange::deepep;
  double layer = 0;
  for (int block = 0; block < replica.blocks(); ++block) {
    const Part part = replica.towers().blocks[block].kind->part;
    if (buffered && part == Part::experts) continue;
    if (stage.blocks[block] > 0 && part != Part::head)
      layer = std::max(layer, largest_pair(replica.operators(block, tokens)));
  }
  const double logits = 1.0 * problem.serving.max_batch * problem.model.vocab * kFp32Bytes;
  // Beside a block's own tensors: the residual stream, and its normalized copy.
  return {.prefill = layer + 2 * hidden,
          .sampling = hidden + problem.constants.logit_copies * logits};
}

}  // namespace

ServedMemory memory_of(Replica& replica, const ServedStage& stage) {
  const ServingProblem& problem = replica.problem;
  const Layout& layout = replica.layout;
  const auto measured = problem.measured.find(layout.tp);
  const bool replaces = measured != problem.measured.end() && attention_ranks(layout) == 1;
  const WarmupPeak peak = replaces ? measured->second : estimate_warmup(replica, stage);
  ServedMemory memory{.weights = std::round(weights_of(replica, stage)),
                      .outside = std::round(
                          problem.constants.workspace_bytes +
                          (layout.tp * layout.ep > 1 ? problem.constants.communicator_bytes : 0))};
  const bool samples = stage.last && peak.sampling > peak.prefill;
  (samples ? memory.logits : memory.activations) =
      std::round(samples ? peak.sampling : peak.prefill);
  const int experts = replica.towers().find(Part::experts);
  if (experts >= 0 && stage.blocks[experts] > 0) memory.activations += expert_buffers(replica);
  memory.free = free_bytes(problem, memory);
  return memory;
}

Capacity capacity_of(Replica& replica) {
  const Serving& serving = replica.problem.serving;
  std::vector<ServedMemory> stages;
  std::vector<double> free;
  for (const ServedStage& stage : replica.stages())
    free.push_back(stages.emplace_back(memory_of(replica, stage)).free);
  Capacity capacity{pools_of(replica, free), std::move(stages)};
  if (std::ranges::min(free) < 0) return capacity;

  const double most = std::max(replica.problem.most_tokens, serving.max_model_len);
  for (double step = std::exp2(std::floor(std::log2(most))); step >= 1; step /= 2) {
    const double longer = capacity.longest_request + step;
    if (longer <= most &&
        requests_that_fit(replica, capacity, longer, tokens_in_flight(replica)) >= 1)
      capacity.longest_request = longer;
  }
  const double tokens = replica.problem.request_tokens();
  if (capacity.longest_request >= tokens) {
    capacity.requests = static_cast<int>(
        std::fmin(serving.max_batch, requests_that_fit(replica, capacity, tokens, 1)));
  }
  return capacity;
}

}  // namespace autotune
