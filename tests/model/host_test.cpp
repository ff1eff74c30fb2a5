// What a step loses to the host that queues its work.

#include <fmt/format.h>

#include <algorithm>

#include "model/step/priced_layout.h"
#include "problems.h"
#include "testing.h"

namespace autotune {
namespace {

// When the GPU ends the forward passes of so many MoE layers, with a clock for it and one for the
// host.
Seconds run_layers(const PricedBlocks& blocks, const LayerKind& kind, int layers) {
  Seconds host_s = 0;
  Seconds gpu_s = 0;
  for (int layer = 0; layer < layers; ++layer) {
    for (const int index : kind.blocks) {
      const PricedBlock& block = blocks[index];
      for (std::size_t i = 0; i < block.prices.size(); ++i) {
        host_s += block.prices[i].forward_host_s;
        gpu_s = std::max(gpu_s, host_s) + block.prices[i].forward_s;
        if (std::holds_alternative<HostSync>(block.operators[i].work)) host_s = gpu_s;
      }
    }
  }
  return gpu_s;
}

TEST_CASE("a layer that waits for its router takes as long as one more in a queue of them") {
  Dice dice(3);
  for (int round = 0; round < 40; ++round) {
    Case job(R"(
model: {layers: 4, hidden: 2048, ffn_hidden: 8192, heads: 16, vocab: 1024, experts: 64}
cluster: {gpus: 8}
training: {global_batch: 8}
layout: {tp: 1, pp: 1, micro_batch: 1}
)",
             {dice.pick({"cluster.gpu=h100", "cluster.gpu=gb200"}),
              fmt::format("model.top_k={}", dice.pick({1, 8})),
              fmt::format("model.expert_ffn_hidden={}", dice.pick({256, 8192})),
              fmt::format("training.seq_len={}", dice.pick({512, 4096, 32768})),
              fmt::format("training.cuda_graphs={}", dice.chance(0.3)),
              fmt::format("layout.ep={}", dice.pick({1, 8}))});
    const Resolved resolved = resolve_layout(job.problem, job.choices);
    const PricedLayout priced(job.problem, resolved.layout, resolved.split);
    const LayerCosts costs = layer_costs(job.problem, resolved.layout, priced.blocks(), 0);
    const LayerKind& layer = job.problem.towers.layer(0);
    INFO("round " << round);
    CHECK(costs[job.problem.towers.kind_at(Place::body)].pass.forward_s ==
          Approx(run_layers(priced.blocks(), layer, 4) - run_layers(priced.blocks(), layer, 3)));
  }
}

}  // namespace
}  // namespace autotune
