#include "model/step/stage_memory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "model/core/transformers.h"
#include "model/cost/ddp.h"
#include "model/layers/autocast.h"
#include "model/state/offload.h"
#include "model/state/sharder.h"

namespace autotune {
namespace {

// Assumed, not fitted: docs/model.md gives the reason.
constexpr double kOverlapBuffers = 10;  // Transformer Engine's, one to a collective

double outside_allocator(const Problem& problem, const Layout& layout) {
  const bool moe = problem.model.experts > 0;
  double groups = 0;
  for (const int size : {problem.cluster.gpus, layout.tp, layout.cp, layout.pp,
                         layout.dp * layout.cp, layout.ep, layout.etp, moe ? edp_of(layout) : 1}) {
    if (size > 1) ++groups;
  }
  // PyTorch's mesh takes the world's own group for a side that spans it.
  const int gpus = problem.cluster.gpus;
  if (problem.spec().plain_pytorch && sharder_of(problem).facts.wraps && gpus > 1 &&
      layout.dp * layout.cp == gpus)
    --groups;
  const double overlap =
      layout.tp_overlap ? kOverlapBuffers * layout.tp * hidden_state_bytes(problem, layout) : 0;
  const OutsideMemory& outside = problem.calibration.outside;
  return outside.context_bytes + groups * outside.communicator_bytes + overlap;
}

bool has_large_workspaces(const Problem& problem) {
  return problem.cluster.gpu.architecture >= Architecture::hopper;
}

// PyTorch gives cuBLAS one in the thread of each pass.
double workspaces(const Problem& problem) {
  return 2 * (has_large_workspaces(problem) ? 32 : 8.125) * kMiB;
}

// Transformer Engine spreads a grouped GEMM over four streams, each with a workspace of its own.
double grouped_gemm_workspaces(const Problem& problem) {
  if (!problem.spec().transformer_engine || !problem.training.grouped_gemm) return 0;
  return 4 * (has_large_workspaces(problem) ? 32 : 4) * kMiB;
}

// What a stage's layers add up to.
struct Holdings {
  Parameters parameters;
  Gatherable gatherable;
  Gatherable trained;
  double weight_shapes = 0;
  double graph_pool = 0;  // all graphs share one, which nothing outside them can use
  double temporaries = 0;
  int layers = 0;
};

// The weights that a gather brings, in elements as wide as an activation's.
double gathered(const Problem& problem, const Parameters& parameters) {
  return parameters.all() + parameters.frozen.bytes / problem.activation_bytes();
}

bool is_table(const Block& block) { return block.is(Part::embedding) || block.is(Part::head); }

Holdings holdings_of(const Problem& problem, const PricedBlocks& blocks, LayerCounts layers) {
  const Towers& towers = problem.towers;
  Holdings held;
  for (std::size_t kind = 0; kind < layers.size(); ++kind) {
    if (layers[kind] == 0 || !towers.kinds[kind].in_body()) continue;
    double parameters = 0;
    double trained = 0;
    for (const int block : towers.kinds[kind].blocks) {
      const Parameters& own = blocks[block].parameters;
      parameters += gathered(problem, own);
      trained += own.all();
      held.gatherable.matrix = std::max(held.gatherable.matrix, own.linears.largest);
    }
    held.gatherable.layer = std::max(held.gatherable.layer, parameters);
    held.trained.layer = std::max(held.trained.layer, trained);
    held.layers += layers[kind];
  }
  for (int index = 0; index < blocks.size(); ++index) {
    const int times = towers.occurrences(index, layers);
    if (times == 0) continue;
    const PricedBlock& block = blocks[index];
    const bool one_copy = is_table(towers.blocks[index]);
    held.parameters.add(block.parameters, one_copy ? 1 : times);
    held.weight_shapes += block.weight_shapes;
    held.graph_pool = std::max(held.graph_pool, block.graph_pool);
    held.temporaries = std::max(held.temporaries, block.temporaries);
    if (!one_copy) continue;
    held.gatherable.outer += gathered(problem, block.parameters);
    held.trained.outer += block.parameters.all();
  }
  return held;
}

// Autocast's copies of the weights. It caches none of a frozen one.
double cast_bytes(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                  LayerCounts layers) {
  if (!autocasts(problem.training, layout) || problem.training.lora.rank > 0) return 0;
  double bytes = 0;
  for (int block = 0; block < blocks.size(); ++block) {
    bytes += problem.towers.occurrences(block, layers) * problem.activation_bytes() *
             cast_parameters(blocks[block].operators);
  }
  return bytes;
}

// DDP's copy of the gradients. A framework that keeps 16-bit ones beside an fp32 buffer keeps them
// there.
double bucket_bytes(const Sharding& sharding, const Parameters& held) {
  return runs_ddp(sharding.problem, sharding.layout) && !sharding.problem.keeps_two_gradients()
             ? sharding.trained_bytes(held)
             : 0;
}

// FSDP 1 frees a layer's frozen weights from a hook on its inputs, which holds them and their
// gradients until the pass ends. By then only two layers are left of the sharder's `buffers`.
double held_inputs(const Sharding& sharding, const Holdings& holdings, double buffers) {
  const Problem& problem = sharding.problem;
  if (!problem.spec().transformers_modules || problem.training.lora.rank == 0 ||
      sharding.dense_shards == 1)
    return 0;
  const bool frees = sharding.gathers_backward() && !problem.model.tied_embeddings;
  const double freed =
      frees ? buffers - 2 * holdings.gatherable.layer * problem.activation_bytes() : 0;
  // With the first layer's own input, that makes two tensors for each layer but one.
  return std::max(0.0, (2 * holdings.layers - 3) * hidden_state_bytes(problem, sharding.layout) -
                           std::max(0.0, freed));
}

// Sequences of unequal length are padded. Under sdpa each layer then keeps a mask, and keys and
// values for every query head, as it does with a window. A job cannot rule that batch out.
double padding_share(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                     LayerCounts layers) {
  const Training& training = problem.training;
  if (!runs_sdpa(training, layout) || layout.micro_batch == 1 || training.document_len > 0)
    return 0;
  double kept = 0;
  double more = 0;  // elements for each token
  for (int index = 0; index < blocks.size(); ++index) {
    const Block& block = problem.towers.blocks[index];
    const int times =
        is_table(block) || block.reads_images() ? 0 : problem.towers.occurrences(index, layers);
    for (const Operator& op : blocks[index].operators) kept += times * op.kept;
    if (!block.is(Cache::tokens)) continue;
    const Model& sizes = block.sizes;
    more += times *
            (training.seq_len + 2.0 * (sizes.heads - sizes.kv_heads) * sizes.head_dim / layout.tp);
  }
  const double tokens = 1.0 * layout.micro_batch * training.seq_len / layout.cp;
  return kept > 0 ? more * tokens * problem.activation_bytes() / kept : 0;
}

bool has_place(const Problem& problem, LayerCounts layers, Place place) {
  const std::size_t kind = problem.towers.kind_at(place);
  return kind < layers.size() && layers[kind] > 0;
}

double with_companions(const Companions& others, const StageState& state, double alone) {
  const State& own = state.model;
  const double waiting = state.outside + std::max(own.weights + others.beside_weights,
                                                  own.total() + others.beside_state);
  return std::max(alone, waiting) + others.bytes + others.weight_copies * own.weights +
         others.state_copies * own.total();
}

}  // namespace

StageState stage_state(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                       LayerCounts layers) {
  const Model& model = problem.model;
  const auto has = [&](Place place) { return has_place(problem, layers, place); };
  const bool has_embedding = has(Place::embedding);
  const bool has_head = has(Place::head);
  Holdings holdings = holdings_of(problem, blocks, layers);
  Parameters& held = holdings.parameters;
  const Operator& table = blocks[problem.towers.find(Part::embedding)].operators.front();
  const bool tied = model.tied_embeddings && model.head == 0;
  const bool tied_head = tied && has_head;
  // Only the first stage lends its table to the head; an MTP layer elsewhere has a copy of its own.
  if (tied_head && has_embedding) {
    Parameters lent = parameters_of(problem, table);
    lent.embedding = 0;
    // peft's copies of the two are not tied.
    if (problem.training.lora.rank > 0) lent.dense = lent.tables = 0;
    held.add(lent, -1);
    holdings.gatherable.outer -= gathered(problem, lent);
    holdings.trained.outer -= lent.all();
  }
  holdings.gatherable.all = gathered(problem, held);
  holdings.gatherable.persistent = held.linears.persistent;
  holdings.trained.all = held.all();
  Parameters unpadded = held;
  unpadded.padding = 0;

  const Sharding sharding(problem, layout);
  const double buffers = sharding.sharder.buffers(sharding, holdings.gatherable, holdings.trained);
  StageState state{
      .parameters = held,
      .layer_parameters = holdings.trained.layer,
      .ddp_buckets = runs_ddp(problem, layout) ? ddp_buckets(problem, layout, blocks, layers) : 0,
      .model = sharding.state(unpadded),
      .buffers = workspaces(problem) + sharding.state({.padding = held.padding}).total() + buffers,
      .optimizer_transient = sharding.optimizer_transient(held, buffers) + held.matrices.transient,
      .temporaries = holdings.temporaries,
      .outside = outside_allocator(problem, layout),
      .padding = padding_share(problem, layout, blocks, layers)};
  // A profile measures Adam on the GPU.
  if (problem.layers && problem.training.optimizer == Optimizer::adam &&
      !offloads_optimizer(layout.offload)) {
    state.optimizer_transient = std::max(
        state.optimizer_transient, problem.layers->optimizer_bytes * sharding.optimized(held));
  }
  const bool has_table = tied_head || has_embedding || has(Place::mtp);
  const bool has_both_ends = has_embedding && has_head;
  if (layout.pp > 1 && has_table && !has_both_ends && (tied || model.mtp_layers > 0))
    state.shared_parameters = table.parameters;

  if (held.expert > 0) state.buffers += grouped_gemm_workspaces(problem);
  const double casts = cast_bytes(problem, layout, blocks, layers);  // gone when the step ends
  state.optimizer_transient = std::max(0.0, state.optimizer_transient - casts);
  state.copies = casts + bucket_bytes(sharding, held);
  state.buffers += state.copies + holdings.graph_pool;
  const double hidden = hidden_state_bytes(problem, layout);
  if (problem.spec().keeps_dummy_gradients)
    state.buffers += holdings.weight_shapes * problem.activation_bytes();
  // The head's gathered input stays allocated.
  if (layout.sequence_parallel && has_head) state.buffers += hidden * layout.tp;
  state.frozen = sharding.state({.frozen = held.frozen}).weights;
  const bool alone = layout.pp == 1 && problem.micro_batches(layout) == 1;
  if (alone && problem.spec().frees_gradients && held.all() > 0) {
    const double head = std::min(1.0, sharding.table(holdings.trained) / held.all());
    state.late_gradients = state.model.gradients * (1 - head);
  }
  state.held_inputs = held_inputs(sharding, holdings, buffers);
  if (layout.sequence_parallel && problem.spec().releases_gathers_late)
    state.gathered = 2 * holdings.layers * hidden * (layout.tp - 1);
  return state;
}

StageState layer_state(const Problem& problem, const Layout& layout, const PricedBlocks& blocks,
                       int kind) {
  std::vector<int> layers(problem.towers.kinds.size());
  layers[kind] = 1;
  return stage_state(problem, layout, blocks, layers);
}

// The embedding and the head each receive nothing in one direction.
double received_ahead(const Problem& problem, const Layout& layout, LayerCounts layers) {
  if (layout.pp == 1) return 0;
  if (!problem.spec().keeps_receive_buffers) return layout.vpp > 1 ? 4 : 1;
  const auto has = [&](Place place) { return has_place(problem, layers, place) ? 1 : 0; };
  const int ends = has(Place::embedding) + has(Place::head);
  return (2.0 * layout.vpp - ends) * problem.micro_batches(layout);
}

StageMemory stage_memory(const Problem& problem, const StageState& state, const Load& load) {
  const Slack& slack = problem.calibration.*problem.slack();
  const MemoryScales& scales = problem.calibration.memory;
  const Usage in_flight = Usage{}.plus(load.peak, scales.activations);
  Usage ending =
      Usage{}.plus(load.last.plus({.activations = state.held_inputs}), scales.activations);
  if (state.late_gradients > 0) {  // the embedding's is the last of them, and is made in place
    const double table =
        state.model.gradients * state.parameters.embedding / state.parameters.all();
    ending.transient = std::max(0.0, ending.transient - table);
  }
  const bool updates = state.optimizer_transient > ending.total();
  ending.raise_to({.transient = state.optimizer_transient});
  const bool peaks_late = ending.total() + state.late_gradients > in_flight.total();
  const double absent = peaks_late ? 0 : state.late_gradients;
  StageMemory memory{.usage = peaks_late ? ending : in_flight,
                     .gradients = state.model.gradients - absent};
  const double resident = state.model.total() - absent;
  memory.allocated = resident + state.buffers + memory.usage.total();

  // The optimizer's temporaries come when the passes have freed theirs, so they split no cached
  // blocks. Their size follows from the parameters, and is as certain as the state's.
  const double update = peaks_late && updates ? state.optimizer_transient : 0;
  const double logits = std::max(in_flight.logits, scales.activations * load.logits);
  const double transient = std::max(
      in_flight.transient, scales.activations * std::max(load.temporaries, state.temporaries));
  const double least = slack.least_of_activations * in_flight.activations +
                       slack.least_of_logits * logits + slack.least_of_temporaries * transient;
  const double cached =
      slack.of_activations * in_flight.activations + slack.of_logits * in_flight.logits +
      slack.of_temporaries * in_flight.transient + slack.of_gathered * state.gathered;
  const double free =
      static_cast<double>(problem.cluster.gpu.memory) - state.outside - memory.allocated;
  memory.reserved = memory.allocated + std::max(least, std::min(cached, free));
  memory.evicted = std::clamp(cached - free, 0.0, cached);
  const double unseen = least + state.outside + state.padding * in_flight.activations;
  memory.likely = std::max(memory.allocated, scales.needed * (memory.allocated + unseen));
  const double stated = problem.spec().memory_error;
  const std::array errors{slack.error_of_state * (resident - state.frozen + state.buffers + update),
                          slack.error_of_activations * in_flight.activations,
                          slack.error_of_logits * logits, slack.error_of_temporaries * transient,
                          kOutsideError * state.outside};
  memory.error =
      stated > 0 ? stated * memory.likely
                 : std::sqrt(std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0));
  // Buffers that NCCL's stream still holds cannot be reused, so a cache that has no room for them
  // overflows again in every pass. Within the model's error of the limit, that is only likely.
  if (state.gathered > 0)
    memory.refilled = state.gathered * std::min(1.0, memory.evicted / memory.error);
  memory.error *= scales.error;
  if (problem.companions)
    memory.likely = with_companions(*problem.companions, state, memory.likely);
  // A wrong "fits" costs far more than a wrong "does not".
  memory.required = memory.likely + memory.error;
  return memory;
}

double oom_risk(double headroom) { return std::erfc(headroom / std::numbers::sqrt2) / 2; }

}  // namespace autotune
