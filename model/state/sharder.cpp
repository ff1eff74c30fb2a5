#include "model/state/sharder.h"

#include <array>
#include <cmath>

namespace autotune {

// Adam reads an fp32 copy of 16-bit gradients.
double Sharder::optimizer_transient(const Sharding& sharding, const Parameters& held) const {
  return sharding.gradient_bytes == kFp32Bytes ? 0 : sharding.optimized(held) * kFp32Bytes;
}

// DDP has buckets, and FSDP makes a call for each layer.
Reducer Sharder::reducer(const Sharding& sharding, const Trained& trained) const {
  if (!sharding.layout.dp_overlap) return {trained.all};
  if (trained.ddp_buckets > 0) return {std::ceil(trained.all / trained.ddp_buckets), true};
  return {trained.layer > 0 ? trained.layer : trained.all, true, true};
}

const Sharder& sharder_of(const Problem& problem) {
  static const Sharder plain({});
  static const std::array all{&plain, &megatron_sharder(), &deepspeed_sharder(), &fsdp_sharder()};
  return *all.at(static_cast<std::size_t>(problem.spec().sharder));
}

}  // namespace autotune
