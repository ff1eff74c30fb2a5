#include "rl/weight_sync.h"

#include "model/hardware/collective_time.h"

namespace autotune {
namespace {

constexpr double kLayerTensors = 10;          // its matrices and norms, but for routed experts
constexpr double kBucketBytes = 2048 * kMiB;  // verl's; one is filled while another is read

}  // namespace

WeightSync weight_sync(const RlProblem& problem, TrainedModel& policy) {
  const Problem& trainer = policy.problem();
  const Layout& layout = policy.layout();
  const Placements& groups = policy.placements();
  const Model& model = trainer.model;
  // Bytes of one rank of each stage. Under LoRA, these are only the adapters.
  double dense = 0;
  double expert = 0;
  for (int stage = 0; stage < layout.pp; ++stage) {
    dense += trainer.activation_bytes() * policy.state(stage).parameters.dense;
    expert += trainer.activation_bytes() * policy.state(stage).parameters.expert;
  }
  const double all_dense = dense * layout.tp;
  const double all_experts = expert * layout.ep * layout.etp;
  const auto gather = [&trainer](double bytes, const Placement& group) {
    return transfer_time({.collective = Collective::all_gather, .bytes = bytes, .group = group},
                         trainer);
  };
  WeightSync sync{.gather_s = gather(dense + expert, groups.pp) + gather(all_dense, groups.tp) +
                              gather(expert * layout.etp, groups.etp) +
                              gather(all_experts, groups.ep),
                  .tensors = kLayerTensors * model.layers};
  if (layout.zero_stage == 3)
    sync.gather_s += gather(dense, groups.dp_cp) + gather(expert, groups.edp);
  if (expert > 0) {
    sync.tensors +=
        all_experts / trainer.activation_bytes() / model.hidden / model.expert_ffn_hidden;
  }
  const bool near = problem.cluster().gpus <= problem.cluster().nvlink_domain;
  sync.send_s =
      collective_time(Collective::send, all_dense + all_experts, {2, near ? 2 : 1}, trainer);
  const double table =
      trainer.training.lora.rank > 0 ? 0 : trainer.activation_bytes() * model.vocab * model.hidden;
  const double bucket = problem.library().one_process ? 0 : kBucketBytes;
  sync.buffer = std::min(all_dense + all_experts, 2 * std::max(bucket, table));
  return sync;
}

}  // namespace autotune
