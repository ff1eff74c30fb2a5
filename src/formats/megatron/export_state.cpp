#include "model/state/offload.h"
#include "src/formats/megatron/export.h"

namespace autotune {

void add_state_flags(Flags& flags, const Job& job, const Layout& layout) {
  const Optimizer optimizer = job.training.optimizer;
  const bool on_host = offloads_optimizer(layout.offload);
  if (optimizer == Optimizer::muon) flags.add("--optimizer", "muon");
  flags.add_if(on_host || optimizer == Optimizer::adam_bf16, "--use-precision-aware-optimizer");
  if (optimizer == Optimizer::adam_bf16) {
    flags.add("--exp-avg-dtype", "bf16");
    flags.add("--exp-avg-sq-dtype", "bf16");
  }
  flags.add_if(on_host, "--optimizer-cpu-offload");
  if (offloads_activations(layout.offload))
    flags.add("--cpu-offloading-num-layers", job.model.layers - 1);
}

}  // namespace autotune
