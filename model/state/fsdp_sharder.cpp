// PyTorch's FSDP: only fp32 shards at rest, so stage 2 also gathers every forward pass.

#include "model/state/offload.h"
#include "model/state/sharder.h"

namespace autotune {
namespace {

constexpr double kHostSumTraffic = 12;  // bytes: a sum reads two fp32 tensors and writes one

struct FsdpSharder : Sharder {
  FsdpSharder()
      : Sharder({.last_zero_stage = 3,
                 .adam_bf16_needs_shards = false,
                 .shards_weights_from = 2,
                 .wraps = true,
                 .offloads_weights_from = 2,
                 .searched_zero_stages = {1, 3}}) {}

  // A collective works on one flat buffer, which FSDP copies a unit's weights out of, or its
  // gradients into.
  [[nodiscard]] double buffers(const Sharding& sharding, const Gatherable& stage,
                               const Gatherable& trained) const override {
    if (!sharding.wrapped) return 0;
    const Layout& layout = sharding.layout;
    const double element = sharding.problem.activation_bytes();
    const double reduced = sharding.gradient_bytes;
    const bool frees = layout.zero_stage != 2 && layout.reshard_after_forward && layout.pp == 1;
    const bool apart =
        sharding.problem.spec().wraps_tables && !sharding.problem.model.tied_embeddings;
    const double root = apart ? 0 : stage.outer;
    const double head = sharding.table(stage);
    const double largest = apart ? std::max(head, stage.layer) : stage.layer;

    const double resident = (frees ? root : stage.all) * element;
    // A unit's flat buffer and its copy, while the previous unit's buffer is still held.
    const double forward = ((frees ? 2 : 1) * largest + stage.layer) * element;
    if (sharding.defers) return resident + forward;

    // A layer's weights and gradients and the next one's weights, while the last unit is reduced.
    // Without resharding the weights are resident, and gradients take the place of those now freed.
    const double head_gradient = sharding.table(trained);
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

  // What replicas sum is held until the pass ends, unless it becomes the gradient itself.
  [[nodiscard]] double optimizer_transient(const Sharding& sharding,
                                           const Parameters& held) const override {
    if (!sharding.wrapped) return Sharder::optimizer_transient(sharding, held);
    const Layout& layout = sharding.layout;
    const bool replicated =
        sharding.dense_shards * layout.tp < sharding.problem.cluster.gpus && layout.pp == 1;
    const bool separate =
        sharding.accumulates || sharding.gradient_bytes != sharding.widths.trained;
    return replicated && separate && !sharding.defers
               ? sharding.optimized(held) * sharding.gradient_bytes
               : 0;
  }

  // Shards travel both ways, and the host adds up their gradients.
  [[nodiscard]] ShardingHostWork host_work(const Sharding& sharding, double optimized,
                                           double frozen_bytes) const override {
    const Cluster& cluster = sharding.problem.cluster;
    const Seconds gather_s =
        host_link_time(optimized * sharding.widths.trained + frozen_bytes, cluster);
    const Seconds return_s = host_link_time(optimized * sharding.widths.trained, cluster);
    const Seconds adam_s = host_adam_time(optimized, cluster);
    if (sharding.defers)
      return {gather_s, 0, return_s + adam_s + (sharding.gathers_forward() ? 0 : gather_s)};
    const double summed = sharding.accumulates ? optimized * kHostSumTraffic : 0;
    return {gather_s, return_s + host_stream_time(summed, cluster), adam_s};
  }
};

}  // namespace

const Sharder& fsdp_sharder() {
  static const FsdpSharder sharder;
  return sharder;
}

}  // namespace autotune
