#pragma once

// The table of a layout's keys. Reading, JSON, the search's variants, the cache of prices and
// Python's records all follow it.

#include <string_view>

#include "autotune/job.h"

namespace autotune {

inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxGpus = 1 << 21;
inline constexpr int kMaxGlobalBatch = 1 << 22;

// Where an open key's value comes from.
enum class Chosen {
  by_loop,     // the search has a loop for it
  as_variant,  // search/options.cpp lists the values to try
  by_default   // it stays as in Layout
};

// What a change of the key makes stale, beside the placement of the groups.
enum class Reprices { nothing, sharded_state, blocks };

struct LayoutKey {
  std::string_view name;
  Chosen chosen = Chosen::by_default;
  Reprices reprices = Reprices::blocks;
  int least = 0;  // of a number
  int most = 0;
  bool served = false;  // a serving job has it too
};

// Calls visit(key, member of each) for every key, on any mix of Layout and LayoutChoices.
template <class Visit, class... Layouts>
[[gnu::always_inline]] inline void for_each_layout_key(Visit visit, Layouts&... all) {
  using enum Chosen;
  using enum Reprices;
  using Key = LayoutKey;
  visit(Key{"tp", by_loop, blocks, 1, kMaxGpus, true}, all.tp...);
  visit(Key{"pp", by_loop, nothing, 1, kMaxGpus, true}, all.pp...);
  visit(Key{"dp", by_loop, nothing, 1, kMaxGpus, true}, all.dp...);
  visit(Key{"cp", by_loop, blocks, 1, kMaxGpus}, all.cp...);
  visit(Key{"ep", by_loop, nothing, 1, kMaxGpus, true}, all.ep...);
  visit(Key{"etp", by_loop, nothing, 1, kMaxGpus}, all.etp...);
  visit(Key{"vpp", by_loop, nothing, 1, kMaxLayers}, all.vpp...);
  visit(Key{"schedule", by_loop, nothing}, all.schedule...);
  visit(Key{"micro_batch", by_loop, blocks, 1, kMaxGlobalBatch}, all.micro_batch...);
  visit(Key{"first_stage_layers", by_loop, nothing, 0, kMaxLayers}, all.first_stage_layers...);
  visit(Key{"last_stage_layers", by_loop, nothing, 0, kMaxLayers}, all.last_stage_layers...);
  visit(Key{"pipeline_layout", by_loop, nothing}, all.pipeline_layout...);
  visit(Key{"sequence_parallel", as_variant, blocks}, all.sequence_parallel...);
  visit(Key{"zero_stage", as_variant, sharded_state, 0, 3}, all.zero_stage...);
  visit(Key{"shard_size", as_variant, sharded_state, 0, kMaxGpus}, all.shard_size...);
  visit(Key{"reshard_after_forward", as_variant, sharded_state}, all.reshard_after_forward...);
  visit(Key{"recompute", by_loop, nothing}, all.recompute...);
  visit(Key{"recompute_layers", by_loop, nothing, 0, kMaxLayers}, all.recompute_layers...);
  visit(Key{"recompute_modules", by_loop, nothing}, all.recompute_modules...);
  visit(Key{"cp_exchange", as_variant, blocks}, all.cp_exchange...);
  visit(Key{"tp_overlap", as_variant, blocks}, all.tp_overlap...);
  visit(Key{"dp_overlap", by_default, sharded_state}, all.dp_overlap...);
  visit(Key{"order", by_default, nothing}, all.order...);
  visit(Key{"offload", by_default, sharded_state}, all.offload...);
  visit(Key{"reduce_bucket_size", by_default, sharded_state, 1}, all.reduce_bucket_size...);
  visit(Key{"allgather_bucket_size", by_default, nothing, 2}, all.allgather_bucket_size...);
  visit(Key{"stage3_prefetch_bucket_size", by_default, sharded_state},
        all.stage3_prefetch_bucket_size...);
  visit(Key{"stage3_param_persistence_threshold", by_default, blocks},
        all.stage3_param_persistence_threshold...);
  visit(Key{"stage3_max_live_parameters", by_default, blocks}, all.stage3_max_live_parameters...);
  visit(Key{"stage3_max_reuse_distance", by_default, sharded_state},
        all.stage3_max_reuse_distance...);
  visit(Key{"ep_overlap", by_loop, nothing}, all.ep_overlap...);
  visit(Key{"cuda_graphs", by_loop, nothing}, all.cuda_graphs...);
  visit(Key{"dispatcher", by_loop, nothing}, all.dispatcher...);
  visit(Key{"sync_each_batch", as_variant, sharded_state}, all.sync_each_batch...);
  visit(Key{"eval_batch", by_default, nothing, 0, kMaxGlobalBatch}, all.eval_batch...);
}

inline bool has_key(JobKind kind, const LayoutKey& key) {
  return key.served || kind != JobKind::serving;
}

inline bool is_vee(PipelineSchedule schedule) {
  return schedule == PipelineSchedule::zbv || schedule == PipelineSchedule::dualpipev;
}

inline bool offloads_parameters(Offload offload) {
  return offload == Offload::parameters || offload == Offload::all;
}
inline bool offloads_optimizer(Offload offload) {
  return offload != Offload::none && offload != Offload::activations;
}
inline bool offloads_activations(Offload offload) {
  return offload == Offload::activations || offload == Offload::optimizer_activations ||
         offload == Offload::all;
}

// `base` with the keys that `changes` gives. A key of `base` that followed from a changed one, as
// dp does from tp, is left open.
LayoutChoices changed(LayoutChoices base, const LayoutChoices& changes);

}  // namespace autotune
