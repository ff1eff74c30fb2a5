#include "serving/memory.h"

#include <cmath>
#include <limits>

#include "serving/cache.h"

namespace autotune {
namespace {

// A bias stays in 16 bits.
double operator_bytes(const ServedStage& stage, BlockKind kind, const Operator& op) {
  double bytes = 2 * (op.parameters + op.padding);
  const auto* matmul = std::get_if<Matmul>(&op.work);
  if (matmul == nullptr) return bytes;
  const double weights = matmul->forward.n * matmul->forward.k * matmul->forward.batch;
  for (const auto& [format, share] : stage.formats.of(kind, op))
    bytes += share * weights * (weight_bytes(format, op) - 2);
  return bytes;
}

double weights_of(Replica& replica, const ServedStage& stage) {
  const Model& model = replica.problem.model;
  const bool shares_table = model.tied_embeddings && stage.count(BlockKind::embedding) > 0;
  double bytes = 0;
  for (const BlockKind kind : kServedBlocks) {
    for (const Operator& op : replica.operators(kind, 1)) {
      if (op.name == "head" && shares_table) continue;
      bytes += stage.count(kind) * operator_bytes(stage, kind, op);
    }
  }
  return bytes;
}

// Nothing is kept for a backward pass, so an operator holds only its input and its output.
double largest_pair(const Block& block) {
  double most = 0;
  double input = 0;
  for (const Operator& op : block) {
    const auto* pass = std::get_if<Elementwise>(&op.work);
    const double output = std::max(op.kept, op.forward_transient);
    if ((pass != nullptr && pass->kernels == 0) || output == 0) continue;
    most = std::max(most, input + output);
    input = output;
  }
  return most;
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
  const bool samples = stage.count(BlockKind::head) > 0 && peak.sampling > peak.prefill;
  (samples ? memory.logits : memory.activations) =
      std::round(samples ? peak.sampling : peak.prefill);
  memory.free = free_bytes(problem, memory);
  return memory;
}

// Every stage gets the same blocks, and a recurrent state takes from the same pool.
double requests_that_fit(const Replica& replica, const Capacity& capacity, double tokens,
                         double step_tokens) {
  double fewest = std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < capacity.stages.size(); ++i) {
    const double each = request_bytes(replica, replica.stages()[i], tokens, step_tokens);
    if (capacity.stages[i].free < 0) return 0;
    if (each > 0) fewest = std::min(fewest, std::floor(cache_bytes(replica, capacity, i) / each));
  }
  return fewest;
}

}  // namespace

// The engine runs its largest prefill, and then samples for its largest batch while it holds the
// prefill's result. Logits are gathered, so tp does not shrink them.
WarmupPeak estimate_warmup(Replica& replica, const ServedStage& stage) {
  const ServingProblem& problem = replica.problem;
  const double tokens = problem.serving.max_prefill_tokens;
  const double hidden = replica.hidden_bytes(tokens);
  double layer = 0;
  for (const BlockKind kind : kServedBlocks) {
    if (stage.count(kind) > 0 && kind != BlockKind::head)
      layer = std::max(layer, largest_pair(replica.operators(kind, tokens)));
  }
  const double logits = 1.0 * problem.serving.max_batch * problem.model.vocab * kFp32Bytes;
  // Beside a block's own tensors: the residual stream, and its normalized copy.
  return {.prefill = layer + 2 * hidden,
          .sampling = hidden + problem.constants.logit_copies * logits};
}

double cache_bytes(const Replica& replica, const Capacity& capacity, std::size_t stage) {
  const ServedStage& layers = replica.stages()[stage];
  if (layers.count(BlockKind::recurrent) > 0) return std::fmax(0, capacity.stages[stage].free);
  return capacity.blocks * replica.problem.serving.block_size * bytes_per_token(replica, layers);
}

Capacity capacity_of(Replica& replica) {
  const Serving& serving = replica.problem.serving;
  Capacity capacity;
  double fewest = std::numeric_limits<double>::infinity();
  for (const ServedStage& stage : replica.stages()) {
    const ServedMemory& memory = capacity.stages.emplace_back(memory_of(replica, stage));
    const double block = serving.block_size * bytes_per_token(replica, stage);
    if ((block == 0 && memory.free >= 0) || memory.free / block >= fewest) continue;
    fewest = memory.free / block;
    capacity.fullest = capacity.stages.size() - 1;
    capacity.blocks = std::fmax(0, std::floor(fewest));
  }

  const double most = std::max(replica.problem.most_tokens, serving.max_model_len);
  for (double step = std::exp2(std::floor(std::log2(most))); step >= 1; step /= 2) {
    const double longer = capacity.longest_request + step;
    if (longer <= most &&
        requests_that_fit(replica, capacity, longer, serving.max_prefill_tokens) >= 1)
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
