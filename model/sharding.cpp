#include "model/sharding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "model/autocast.h"
#include "model/offload.h"
#include "model/transformers.h"

namespace autotune {
namespace {

constexpr double kAdamMomentBytes = 8;
constexpr double kMomentBlock = 256;  // 8-bit moments that share an fp32 scale

// The host's Adam reads four fp32 tensors and writes three; a sum reads two and writes one.
constexpr double kHostAdamTraffic = 28;
constexpr double kHostSumTraffic = 12;

constexpr double kSubGroup = 1e9;  // parameters that ZeRO-3's optimizer updates at a time

// Megatron-FSDP queues this many gradients for reduction, or two layers' if that is more, and
// prefetches half as many weights.
constexpr double kCommunicationUnit = 1e9;

// Over quantised weights TRL casts the adapters to bf16, and PyTorch's Adam follows them.
bool trains_in_bf16(const Problem& problem) {
  return problem.traits().transformers_modules && problem.training.precision == Precision::bf16 &&
         problem.training.lora.rank > 0 &&
         problem.training.lora.base_precision != BasePrecision::bf16;
}

// The first `ranks` of a group.
Placement within(const Placement& group, int ranks) {
  return {ranks, std::min(ranks, group.local)};
}

// Every `stride`-th rank of a group.
Placement across(const Placement& group, int stride) {
  return {group.ranks / stride, std::max(1, group.local / stride)};
}

}  // namespace

Sharding::Sharding(const Problem& problem, const Layout& layout)
    : problem_(problem),
      sharder_(problem.traits().sharder),
      offload_(layout.offload),
      gradient_bytes_(shards_while_loading(problem.training, layout) ? kFp32Bytes
                                                                     : problem.gradient_bytes()),
      stage_(layout.zero_stage),
      tp_(layout.tp),
      reshards_(layout.reshard_after_forward),
      overlaps_(layout.dp_overlap),
      pipelined_(layout.pp > 1),
      accumulates_(problem.micro_batches(layout) > 1),
      autocasts_(autocasts(problem.training, layout)),
      wrapped_(sharder_ == Sharder::fsdp && (stage_ >= 2 || problem.traits().always_wraps)),
      defers_(wrapped_ && (pipelined_ || (accumulates_ && problem.traits().defers_reduction))) {
  const int ranks = layout.dp * layout.cp;
  dense_shards_ = stage_ == 0 ? 1 : layout.shard_size == 0 ? ranks : layout.shard_size;
  expert_shards_ = stage_ == 0 ? 1 : std::max(1, edp_of(layout) / (ranks / dense_shards_));
  // In transformers each rank of a tp group has the same experts.
  if (problem.traits().transformers_modules && layout.ep * layout.etp == 1)
    expert_shards_ = dense_shards_;
}

// PyTorch's pipeline leaves the weights gathered after a backward pass, until the step ends.
bool Sharding::gathers_forward() const {
  return stage_ >= 2 && (wrapped_ ? !pipelined_ : stage_ == 3);
}

// Only ZeRO's optimizer reduces from hooks. The pipeline engine switches them off, and stage 1 has
// another optimizer for fp32 gradients of bf16 weights.
bool Sharding::deepspeed_overlaps() const {
  const bool widens = problem_.training.precision == Precision::bf16 &&
                      gradient_bytes_ == kFp32Bytes && !offloads_optimizer(offload_);
  return overlaps_ && !pipelined_ && stage_ >= (widens ? 2 : 1);
}

double Sharding::optimized(const Parameters& held) const {
  return (held.dense + held.padding) / dense_shards_ + held.expert / expert_shards_;
}

double Sharding::moment_bytes(const Parameters& held) const {
  const double shard = optimized(held);
  const Optimizer optimizer = problem_.training.optimizer;
  switch (optimizer == Optimizer::adam && trains_in_bf16(problem_) ? Optimizer::adam_bf16
                                                                   : optimizer) {
    case Optimizer::adam_bf16:
      return shard * kAdamMomentBytes / 2;
    case Optimizer::adam_8bit:
      return shard * 2 * (1 + kFp32Bytes / kMomentBlock);
    default:  // Muon's matrices have no second moment
      return shard * kAdamMomentBytes -
             (held.matrices.dense / dense_shards_ + held.matrices.expert / expert_shards_) *
                 kFp32Bytes;
  }
}

// Whole matrices are dealt out to the ranks.
Seconds Sharding::orthogonalization(const Parameters& held) const {
  return held.matrices.dense_s / dense_shards_ + held.matrices.expert_s / expert_shards_;
}

// With bf16 moments, DeepSpeed's master weights are bf16 too, and Megatron's are only the 16 bits
// that the weights lack. Neither makes fp32 gradients.
bool Sharding::updates_in_16_bits() const {
  if (trains_in_bf16(problem_)) return true;
  return problem_.training.optimizer == Optimizer::adam_bf16 &&
         problem_.training.precision == Precision::bf16 &&
         (sharder_ == Sharder::deepspeed || (sharder_ == Sharder::megatron && stage_ < 2));
}

State Sharding::state(const Parameters& held) const {
  State state = resident_state(held);
  state.weights += held.frozen.bytes / (shards_weights() ? dense_shards_ : 1);
  if (offloads_optimizer(offload_)) {
    const double shard = optimized(held);
    state.host = std::exchange(state.optimizer, 0) + shard * kFp32Bytes;  // with fp32 gradients
    if (stage_ >= 2) state.gradients = defers_ ? held.all() * gradient_bytes_ : 0;
    // DeepSpeed also accumulates 16-bit gradients there, and below stage 3 stages the new weights.
    if (sharder_ == Sharder::deepspeed)
      state.host += shard * problem_.activation_bytes() * (stage_ < 3 && accumulates_ ? 2 : 1);
    if (offloads_parameters(offload_)) state.host += std::exchange(state.weights, 0);
  }
  state.weights += held.frozen.scale_bytes;
  return state;
}

ShardingHostWork Sharding::host_work(const Parameters& held) const {
  if (!offloads_optimizer(offload_)) return {};
  const double shard = optimized(held);
  const double narrow = shard * problem_.activation_bytes();
  const double wide = shard * kFp32Bytes;
  const double frozen = held.frozen.bytes / dense_shards_;
  const auto link = [this](double bytes) { return host_link_time(bytes, problem_.cluster); };
  const Seconds adam_s = host_stream_time(shard * kHostAdamTraffic, problem_.cluster);
  if (wrapped_) {  // fp32 shards travel both ways, and the host adds up their gradients
    const Seconds gather_s = link(wide + frozen);
    if (defers_) return {gather_s, 0, link(wide) + adam_s + (gathers_forward() ? 0 : gather_s)};
    const double summed = accumulates_ ? shard * kHostSumTraffic : 0;
    return {gather_s, link(wide) + host_stream_time(summed, problem_.cluster), adam_s};
  }
  if (sharder_ == Sharder::megatron)
    return {.step_s = link(shard * gradient_bytes_ + wide) + adam_s};
  // DeepSpeed fetches the running sum of the gradients to add to it, and sends the last in fp32.
  const bool fetches = offloads_parameters(offload_);
  return {fetches ? link(narrow + frozen) : 0, accumulates_ || stage_ == 3 ? link(2 * narrow) : 0,
          link(wide + (fetches ? 0 : narrow)) + adam_s};
}

State Sharding::resident_state(const Parameters& held) const {
  const double element = problem_.activation_bytes();
  const double shard = optimized(held);
  if (wrapped_ || autocasts_) {
    const double whole = defers_ ? held.all() * gradient_bytes_ : 0;
    const double bytes = shard * (trains_in_bf16(problem_) ? element : kFp32Bytes);
    return {bytes, std::max(bytes, whole), moment_bytes(held)};
  }
  const bool copied = element < kFp32Bytes && !trains_in_bf16(problem_);
  const double master = !copied ? 0 : updates_in_16_bits() ? element : kFp32Bytes;
  State state{(stage_ == 3 ? shard : held.all()) * element,
              (stage_ >= 2 ? shard : held.all()) * gradient_bytes_,
              shard * master + moment_bytes(held)};
  // fp8 weights are held in both orientations: in place of the bf16 ones if the optimizer gathers
  // them so, and otherwise beside them.
  if (stage_ == 0 || !problem_.training.fp8_weights) state.weights += 2 * held.fp8;
  if (stage_ < 2 && problem_.keeps_two_gradients()) state.gradients += held.all() * element;
  return state;
}

double Sharding::buffers(const Gatherable& stage, const Gatherable& trained) const {
  if (wrapped_) return fsdp_buffers(stage, trained);
  if (sharder_ == Sharder::deepspeed) return deepspeed_buffers(stage, trained);
  return stage_ >= 2 ? megatron_buffers(stage) : 0;
}

// The parameters of the embedding or of the head, if the stage has either.
double Sharding::table(const Gatherable& stage) const {
  return std::min(stage.outer, 1.0 * problem_.model.vocab * problem_.model.hidden / tp_);
}

// A collective works on one flat buffer, which FSDP copies a unit's weights out of, or its
// gradients into.
double Sharding::fsdp_buffers(const Gatherable& stage, const Gatherable& trained) const {
  const double element = problem_.activation_bytes();
  const double reduced = gradient_bytes_;
  const bool frees = stage_ != 2 && reshards_ && !pipelined_;
  const bool apart = problem_.traits().wraps_tables && !problem_.model.tied_embeddings;
  const double root = apart ? 0 : stage.outer;
  const double head = table(stage);
  const double largest = apart ? std::max(head, stage.layer) : stage.layer;

  const double resident = (frees ? root : stage.all) * element;
  // A unit's flat buffer and its copy, while the previous unit's buffer is still held.
  const double forward = ((frees ? 2 : 1) * largest + stage.layer) * element;
  if (defers_) return resident + forward;

  // A layer's weights and gradients and the next one's weights, while the last unit is reduced.
  // Without resharding the weights are resident, and gradients take the place of those now freed.
  const double head_gradient = table(trained);
  const double layer = (frees ? (2 * stage.layer + trained.layer) * element : 0) +
                       std::max(apart ? head_gradient : 0, trained.layer) * reduced;
  // The root keeps the head's gradient until the pass ends; a head of its own is reduced at once.
  const double backward =
      !apart
          ? layer + head_gradient * element
          : std::max(layer, frees ? (head + stage.layer) * element + head_gradient * reduced : 0);
  return std::max(resident + std::max(forward, backward),
                  (apart ? 0 : trained.outer) * (element + reduced));
}

// Gradients fill a bucket, which is copied to be reduced. Stages 1 and 2 overlap by filling a
// second.
double Sharding::deepspeed_buffers(const Gatherable& stage, const Gatherable& trained) const {
  if (stage_ < 2 && !deepspeed_overlaps()) return 0;
  const double element = problem_.activation_bytes();
  const double copy = std::min(trained.all, kDeepSpeedBucket);
  if (stage_ < 3) return ((overlaps_ ? 2 : 1) * kDeepSpeedBucket + copy) * element;
  const double live =
      reshards_ ? std::min(stage.all, most_live(stage.matrix, table(stage))) : stage.all;
  return (kDeepSpeedBucket + copy + live) * element;
}

// The embedding and the head belong to no unit, and stay whole beside the running layer.
double Sharding::megatron_buffers(const Gatherable& stage) const {
  const double queued = std::max(kCommunicationUnit, 2 * stage.layer);
  const auto whole = [&stage](double waiting) {
    return std::min(stage.all, stage.outer + stage.layer + waiting);
  };
  const double gathered = stage_ == 2 ? 0 : reshards_ ? whole(queued / 2) : stage.all;
  return gathered * problem_.activation_bytes() + whole(queued) * gradient_bytes_;
}

double Sharding::optimizer_transient(const Parameters& held) const {
  const double gradient = gradient_bytes_;
  if (offloads_optimizer(offload_) || updates_in_16_bits() || autocasts_) return 0;
  if (wrapped_) {
    // What replicas sum is held until the pass ends, unless it becomes the gradient itself.
    const bool replicated = dense_shards_ * tp_ < problem_.cluster.gpus && !pipelined_;
    const bool separate = accumulates_ || gradient < kFp32Bytes;
    return replicated && separate && !defers_ ? optimized(held) * gradient : 0;
  }
  // Without hooks, DeepSpeed copies one bucket at a time once the last pass has ended.
  const bool copies = sharder_ == Sharder::deepspeed && stage_ < 2;
  // Adam reads an fp32 copy of 16-bit gradients.
  if (gradient == kFp32Bytes) return copies ? std::min(held.all(), kDeepSpeedBucket) * gradient : 0;
  if (stage_ == 1 && sharder_ == Sharder::deepspeed) {
    // By then it has freed the other shards' gradients. Before, it may still have to reduce them.
    const double freed = (held.all() - optimized(held)) * gradient;
    const double bucket = kDeepSpeedBucket + std::min(held.all(), kDeepSpeedBucket);
    return std::max(optimized(held) * kFp32Bytes - freed,
                    deepspeed_overlaps() ? 0 : bucket * gradient);
  }
  const bool in_groups = stage_ == 3 && sharder_ == Sharder::deepspeed;
  return (in_groups ? std::min(optimized(held), kSubGroup) : optimized(held)) * kFp32Bytes;
}

// DeepSpeed's buckets are as wide as the weights, whatever the gradients accumulate in.
double Sharding::reduced_bytes() const {
  if (autocasts_) return kFp32Bytes;
  return stage_ >= 2 && sharder_ == Sharder::deepspeed ? problem_.activation_bytes()
                                                       : gradient_bytes_;
}

// DeepSpeed's stage 2 all-reduces a bucket, and each rank keeps its own part.
Collective Sharding::reduction() const {
  const int scatters_from = sharder_ == Sharder::deepspeed ? 3 : 2;
  return stage_ >= scatters_from || problem_.traits().scatters_gradients
             ? Collective::reduce_scatter
             : Collective::all_reduce;
}

StateTransfers Sharding::shard_traffic(const Parameters& held, const Placements& placements,
                                       double bucket) const {
  StateTransfers all;
  const auto add = [&](std::size_t at, double parameters, Party party, const Placement& group) {
    if (parameters == 0 || group.ranks == 1) return;
    const double calls = std::max(1.0, std::ceil(parameters / bucket));
    // MXFP8's two orientations have different scales, so each rank casts gathered bf16 weights.
    const bool narrow =
        problem_.training.fp8_weights && problem_.training.fp8_recipe != Fp8Recipe::mxfp8;
    const double element = problem_.activation_bytes() - (narrow ? held.fp8 / held.all() : 0);
    const double each = parameters / calls;
    all.buckets += calls;
    all.gathers[at] = {Collective::all_gather, each * element, party, group, calls};
    if (!defers_) all.reductions[at] = {reduction(), each * reduced_bytes(), party, group, calls};
  };
  const Placement shards = within(placements.dp_cp, dense_shards_);
  if (held.frozen.bytes > 0 && shards_weights())
    all.gathers[2] = {Collective::all_gather, held.frozen.bytes, Party::dp, shards};
  add(0, held.dense + held.padding, Party::dp, shards);
  add(1, held.expert, Party::edp, within(placements.edp, expert_shards_));
  return all;
}

UnitTransfers Sharding::unit_traffic(const Parameters& unit, const Placements& placements) const {
  const StateTransfers whole = shard_traffic(unit, placements, unit.all());
  if (sharder_ != Sharder::deepspeed || stage_ < 3) return {whole};
  return fetch_by_matrix(whole, unit.all() + unit.frozen.count, unit.linears,
                         problem_.activation_bytes(), reshards_);
}

StateTransfers Sharding::replica_traffic(const Parameters& held, const Placements& placements,
                                         double bucket) const {
  StateTransfers all;
  const auto add = [&](std::size_t at, double parameters, Party party, const Placement& group,
                       int shards) {
    const bool scatters = defers_ && shards > 1;
    if (parameters == 0 || (group.ranks == shards && !scatters)) return;
    const double calls = std::max(1.0, std::ceil(parameters / bucket));
    const double bytes = parameters / calls * reduced_bytes();
    all.buckets += calls;
    if (scatters)
      all.reductions[at] = {Collective::reduce_scatter, bytes, party, within(group, shards), calls};
    all.reductions[at + 2] = {Collective::all_reduce, bytes / shards, party, across(group, shards),
                              calls};
  };
  add(0, held.dense + held.padding, Party::dp, placements.dp_cp, dense_shards_);
  add(1, held.expert, Party::edp, placements.edp, expert_shards_);
  return all;
}

}  // namespace autotune
