#include "model/state/sharding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "model/core/layout_keys.h"
#include "model/core/transformers.h"
#include "model/layers/quantization.h"
#include "model/state/sharder.h"

namespace autotune {
namespace {

constexpr double kAdamMomentBytes = 8;
constexpr double kMomentGroup = 256;  // 8-bit moments that share an fp32 scale

// Of one parameter. PyTorch's Adam follows the weight's width.
double moments_of(Optimizer optimizer, double width) {
  switch (optimizer) {
    case Optimizer::adam:
      return 2 * width;
    case Optimizer::adam_bf16:
      return kAdamMomentBytes / 2;
    case Optimizer::adam_8bit:
      return 2 * (1 + kFp32Bytes / kMomentGroup);
    default:
      return kAdamMomentBytes;
  }
}

// The first `ranks` of a group.
Placement within(const Placement& group, int ranks) {
  return {ranks, std::min(ranks, group.local)};
}

// Every `stride`-th rank of a group.
Placement across(const Placement& group, int stride) {
  return {group.ranks / stride, std::max(1, group.local / stride)};
}

int dense_shards_of(const Layout& layout) {
  return layout.zero_stage == 0   ? 1
         : layout.shard_size == 0 ? layout.dp * layout.cp
                                  : layout.shard_size;
}

// In transformers each rank of a tp group has the same experts.
int expert_shards_of(const Problem& problem, const Layout& layout) {
  const int dense = dense_shards_of(layout);
  if (layout.zero_stage == 0 ||
      (problem.spec().transformers_modules && layout.ep * layout.etp == 1))
    return dense;
  return std::max(1, edp_of(layout) / (layout.dp * layout.cp / dense));
}

}  // namespace

Sharding::Sharding(const Problem& the_problem, const Layout& the_layout)
    : problem(the_problem),
      layout(the_layout),
      sharder(sharder_of(problem)),
      gradient_bytes(shards_while_loading(problem.training, layout) &&
                             problem.training.master_weights
                         ? kFp32Bytes
                         : problem.gradient_bytes()),
      accumulates(problem.micro_batches(layout) > 1),
      widths(widths_of(problem)),
      unsharded(runs_unsharded(problem.training, layout)),
      wrapped(sharder.facts.wraps && (layout.zero_stage >= 2 || problem.spec().always_wraps)),
      defers(wrapped &&
             (layout.pp > 1 || (may_defer_reduction(problem, layout) && !layout.sync_each_batch))),
      dense_shards(dense_shards_of(layout)),
      expert_shards(expert_shards_of(problem, layout)) {}

// PyTorch's pipeline leaves the weights gathered after a backward pass, until the step ends.
bool Sharding::gathers_forward() const {
  return layout.zero_stage >= 2 && (wrapped ? layout.pp == 1 : layout.zero_stage == 3);
}

double Sharding::optimized(const Parameters& held) const {
  return (held.dense + held.padding) / dense_shards + held.expert / expert_shards;
}

double Sharding::frozen_at_rest(const Parameters& held) const {
  return held.frozen.bytes + held.frozen.plain * (widths.frozen - problem.activation_bytes());
}

double Sharding::frozen_shard(const Parameters& held) const {
  const FrozenWeights& frozen = held.frozen;
  if (frozen.bytes == 0) return 0;
  const double experts = frozen.expert_bytes / frozen.bytes;
  return frozen_at_rest(held) * ((1 - experts) / dense_shards + experts / expert_shards);
}

double Sharding::trained_bytes(const Parameters& held) const {
  if (!unsharded) return held.all() * problem.activation_bytes();
  return (held.all() - held.tables) * widths.trained + held.tables * widths.tables;
}

double Sharding::moment_bytes(const Parameters& held) const {
  const Optimizer optimizer = problem.training.optimizer;
  const double each = moments_of(optimizer, widths.trained);
  // Muon's matrices have no second moment.
  const double matrices = held.matrices.dense / dense_shards + held.matrices.expert / expert_shards;
  const double bytes = optimized(held) * each - matrices * kFp32Bytes;
  if (!unsharded) return bytes;
  const double table = moments_of(optimizer, widths.tables);
  // The Trainer has bitsandbytes keep an embedding's moments in fp32.
  const bool spared = optimizer == Optimizer::adam_8bit && layout.tp == 1;
  return bytes + held.tables * (table - each) +
         (spared ? held.embedding * (kAdamMomentBytes - table) : 0);
}

// Whole matrices are dealt out to the ranks.
Seconds Sharding::orthogonalization(const Parameters& held) const {
  return held.matrices.dense_s / dense_shards + held.matrices.expert_s / expert_shards;
}

bool Sharding::updates_in_16_bits() const {
  if (trains_in_16_bits()) return true;
  return problem.training.optimizer == Optimizer::adam_bf16 &&
         problem.training.precision == Precision::bf16 && sharder.narrows_master(layout);
}

State Sharding::state(const Parameters& held) const {
  State state = resident_state(held);
  state.weights += shards_weights() ? frozen_shard(held) : frozen_at_rest(held);
  if (offloads_optimizer(layout.offload)) {
    const double shard = optimized(held);
    state.host = std::exchange(state.optimizer, 0) +
                 shard * (wrapped ? widths.trained : kFp32Bytes);  // with gradients
    if (layout.zero_stage >= 2) state.gradients = defers ? held.all() * gradient_bytes : 0;
    state.host += shard * sharder.host_staging_bytes(*this);
    if (offloads_parameters(layout.offload)) state.host += std::exchange(state.weights, 0);
  }
  state.weights += held.frozen.scale_bytes;
  return state;
}

ShardingHostWork Sharding::host_work(const Parameters& held) const {
  if (!offloads_optimizer(layout.offload)) return {};
  return sharder.host_work(*this, optimized(held), frozen_shard(held));
}

State Sharding::resident_state(const Parameters& held) const {
  const double element = problem.activation_bytes();
  const double shard = optimized(held);
  if (wrapped) {
    const double whole = defers ? held.all() * gradient_bytes : 0;
    const double bytes = shard * widths.trained;
    return {bytes, std::max(bytes, whole), moment_bytes(held)};
  }
  // With 16-bit weights, fp8 has copies of its own.
  if (unsharded && (held.fp8 == 0 || !trains_in_16_bits()))
    return {trained_bytes(held), trained_bytes(held), moment_bytes(held)};
  const bool copied = element < kFp32Bytes && !trains_in_16_bits();
  const double master = !copied ? 0 : updates_in_16_bits() ? element : kFp32Bytes;
  State state{(layout.zero_stage == 3 ? shard : held.all()) * element,
              (layout.zero_stage >= 2 ? shard : held.all()) * gradient_bytes,
              shard * master + moment_bytes(held)};
  // Quantised weights are held in both orientations: in place of the bf16 ones if the optimizer
  // gathers them so, and otherwise beside them.
  const double both = problem.training.precision == Precision::nvfp4 ? 2 * kNvfp4Bytes : 2;
  const bool replaces = layout.zero_stage > 0 && problem.training.fp8_weights;
  state.weights += (both - (replaces ? 2 : 0)) * held.fp8;
  if (layout.zero_stage < 2 && problem.keeps_two_gradients())
    state.gradients += held.all() * element;
  return state;
}

double Sharding::table(const Gatherable& stage) const {
  return std::min(stage.outer, 1.0 * problem.model.vocab * problem.model.hidden / layout.tp);
}

double Sharding::optimizer_transient(const Parameters& held, double buffers) const {
  if (offloads_optimizer(layout.offload)) return 0;
  // Adam's foreach kernels take the root of every second moment at once.
  const double roots = problem.training.fused_optimizer ? 0 : moment_bytes(held) / 2;
  return roots +
         (updates_in_16_bits() || unsharded ? 0 : sharder.transient_beside(buffers, *this, held));
}

double Sharding::reduced_bytes() const {
  return unsharded ? widths.trained : sharder.reduced_bytes(*this);
}

StateTransfers Sharding::shard_traffic(const Parameters& held, const Placements& placements,
                                       double bucket) const {
  const bool scatters =
      layout.zero_stage >= sharder.facts.scatters_from || problem.spec().scatters_gradients;
  const Collective reduction = scatters ? Collective::reduce_scatter : Collective::all_reduce;
  StateTransfers all;
  const auto add = [&](std::size_t at, double parameters, Party party, const Placement& group) {
    if (parameters == 0 || group.ranks == 1) return;
    const double calls = std::max(1.0, std::ceil(parameters / bucket));
    // MXFP8's two orientations have different scales, so each rank casts gathered bf16 weights.
    const Training& training = problem.training;
    const bool narrow = training.fp8_weights && (training.precision == Precision::nvfp4 ||
                                                 training.fp8_recipe != Fp8Recipe::mxfp8);
    const double saved = problem.activation_bytes() - element_bytes(training.precision);
    const double element =
        problem.activation_bytes() - (narrow ? saved * held.fp8 / held.all() : 0);
    const double each = parameters / calls;
    all.buckets += calls;
    all.gathers[at] = {Collective::all_gather, each * element, party, group, calls};
    if (!defers) all.reductions[at] = {reduction, each * reduced_bytes(), party, group, calls};
  };
  const Placement shards = within(placements.dp_cp, dense_shards);
  if (held.frozen.bytes > 0 && shards_weights()) {
    const double whole = expert_shards == 1 ? held.frozen.expert_bytes : 0;  // on every rank
    all.gathers[2] = {Collective::all_gather, held.frozen.bytes - whole, Party::dp, shards};
  }
  add(0, held.dense + held.padding, Party::dp, shards);
  add(1, held.expert, Party::edp, within(placements.edp, expert_shards));
  return all;
}

UnitTransfers Sharding::unit_traffic(const Parameters& unit, const Placements& placements) const {
  return sharder.fetch(*this, unit, shard_traffic(unit, placements, unit.all()));
}

StateTransfers Sharding::replica_traffic(const Parameters& held, const Placements& placements,
                                         double bucket) const {
  StateTransfers all;
  const auto add = [&](std::size_t at, double parameters, Party party, const Placement& group,
                       int shards) {
    const bool scatters = defers && shards > 1;
    if (parameters == 0 || (group.ranks == shards && !scatters)) return;
    const double calls = std::max(1.0, std::ceil(parameters / bucket));
    const double bytes = parameters / calls * reduced_bytes();
    all.buckets += calls;
    if (scatters)
      all.reductions[at] = {Collective::reduce_scatter, bytes, party, within(group, shards), calls};
    all.reductions[at + 2] = {Collective::all_reduce, bytes / shards, party, across(group, shards),
                              calls};
  };
  add(0, held.dense + held.padding, Party::dp, placements.dp_cp, dense_shards);
  add(1, held.expert, Party::edp, placements.edp, expert_shards);
  return all;
}

}  // namespace autotune
