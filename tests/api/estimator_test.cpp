#include <fmt/format.h>

#include "autotune/autotune.h"
#include "dice.h"
#include "testing.h"

namespace autotune {
namespace {

LayoutChoices random_choices(Dice& dice) {
  LayoutChoices layout;
  const auto maybe = [&dice]<class Item>(std::vector<Item>& key, double chance,
                                         std::initializer_list<Item> values) {
    if (dice.chance(chance)) key = {dice.pick(values)};
  };
  maybe(layout.tp, 0.5, {1, 2, 4});
  maybe(layout.pp, 0.4, {2, 4, 8});
  maybe(layout.cp, 0.15, {2});
  maybe(layout.ep, 0.3, {1, 2, 8});
  maybe(layout.vpp, 0.15, {2});
  maybe(layout.micro_batch, 0.3, {0, 2, 4});
  maybe(layout.zero_stage, 0.3, {0, 1, 2, 3});
  maybe(layout.shard_size, 0.05, {2, 8});
  maybe(layout.recompute, 0.4, {Recompute::full, Recompute::selective});
  maybe(layout.recompute_layers, 0.1, {1, 3});
  maybe(layout.offload, 0.15, {Offload::optimizer, Offload::activations, Offload::all});
  maybe(layout.schedule, 0.1, {PipelineSchedule::gpipe, PipelineSchedule::zbv});
  maybe(layout.first_stage_layers, 0.05, {3});
  maybe(layout.order, 0.05, {std::string("tp-cp-ep-pp-dp")});
  maybe(layout.dispatcher, 0.03, {Dispatcher::all_to_all});
  for (std::vector<bool>* key : {&layout.dp_overlap, &layout.sequence_parallel, &layout.tp_overlap,
                                 &layout.reshard_after_forward}) {
    if (dice.chance(0.1)) *key = {dice.chance(0.5)};
  }
  return layout;
}

TEST_CASE("an estimator gives what estimate does, whatever it was asked before") {
  Dice dice(3);
  int legal = 0;
  for (const char* framework : {"megatron", "deepspeed", "torchtitan", "transformers", "fsdp"}) {
    for (const char* model : {"llama3-8b", "qwen3-30b-a3b", "gemma2-9b"}) {
      Job job =
          parse_job(fmt::format("{{model: {}, cluster: {{gpu: h100, gpus: 32}}, training: "
                                "{{framework: {}, seq_len: 4096, global_batch: 128}}}}",
                                model, framework));
      Estimator estimator(job);
      for (int trial = 0; trial < 300; ++trial) {
        const LayoutChoices drawn = random_choices(dice);
        if (dice.chance(0.7)) job.layout = drawn;
        job.layout.recompute = drawn.recompute;  // the others may stay
        job.layout.recompute_layers = drawn.recompute_layers;
        Estimate plan;
        Figures figures;
        const std::string refusal = error_of([&] { plan = estimate(job); });
        CAPTURE(framework, model, trial, refusal);
        REQUIRE(error_of([&] { figures = estimator.figures(job.layout); }).empty() ==
                refusal.empty());
        if (!refusal.empty()) continue;
        REQUIRE(figures == Figures{plan.fits, plan.tight, plan.oom_risk, plan.step_s,
                                   plan.tokens_per_s, plan.mfu, plan.peak_allocated_bytes,
                                   plan.peak_reserved_bytes, plan.required_bytes,
                                   plan.capacity_bytes});
        ++legal;
      }
    }
  }
  CHECK(legal > 1000);
}

}  // namespace
}  // namespace autotune
