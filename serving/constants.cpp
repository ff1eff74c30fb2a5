#include "serving/constants.h"

namespace autotune {

std::vector<Constant> constants_of(ServingConstants& c) {
  return {{"workspace_bytes", &c.workspace_bytes, 1, 4 * kGiB},
          {"communicator_bytes", &c.communicator_bytes, 1, 8 * kGiB},
          {"logit_copies", &c.logit_copies, 1, 16},
          {"kernel_s", &c.kernel_s, 5e-7, 2e-5},
          {"all_reduce_s", &c.all_reduce_s, 1e-6, 1e-4},
          {"step_host_s", &c.step_host_s, 1e-5, 2e-2},
          {"request_host_s", &c.request_host_s, 1e-7, 1e-3},
          {"layer_host_s", &c.layer_host_s, 1e-5, 5e-3},
          {"thin_rate", &c.thin_rate, 0.3, 1},
          {"weight_bandwidth", &c.weight_bandwidth, 0.4, 1.1},
          {"expert_rate", &c.expert_rate, 0.1, 1.1},
          {"expert_ramp", &c.expert_ramp, 1, 4096},
          {"cache_bandwidth", &c.cache_bandwidth, 0.2, 0.95},
          // Held harder: kernels of different years lie severalfold apart.
          {"latent_rate", &c.latent_rate, 0.02, 1, 10},
          {"rocm_latent_s", &c.rocm_latent_s, 1e-6, 1e-2},
          {"error", &c.error, 0.01, 2}};
}

}  // namespace autotune
