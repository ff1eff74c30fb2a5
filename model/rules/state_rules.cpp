// Which layouts go with LoRA, with each optimizer, with evaluation and with offload.

#include "model/core/names.h"
#include "model/rules/rules.h"
#include "model/state/offload.h"
#include "model/state/sharder.h"

namespace autotune {
namespace {

void check_adapters(Judge& judge, const Problem& problem, const Layout& layout) {
  const Lora& lora = problem.training.lora;
  judge.require(lora.base_precision == BasePrecision::bf16 || layout.tp * layout.etp == 1,
                layout.tp > 1 ? "layout.tp" : "layout.etp", [] {
                  return "would split matrices that bitsandbytes has packed; use 1, and shard with "
                         "zero_stage 3";
                });
  judge.require(!lora.dora || layout.tp == 1, "layout.tp",
                [] { return "would split the rows whose norms DoRA takes; use 1"; });
  const int shards_from = sharder_of(problem).facts.shards_weights_from;
  judge.require(problem.training.lora.base_precision != BasePrecision::int8 ||
                    layout.zero_stage < shards_from,
                "layout.zero_stage", [&] {
                  return fmt::format(
                      "= {} shards the weights, and bitsandbytes can pack only int4 "
                      "ones for that; use 0, or base_precision: int4",
                      layout.zero_stage);
                });
}

void check_evaluation(Judge& judge, const Problem& problem, const Layout& layout) {
  judge.require(
      layout.eval_batch == 0 || (problem.spec().has_trainer() && layout.pp == 1),
      "layout.eval_batch",
      [] { return "is the Trainer's, under transformers or deepspeed with pp 1; leave it out"; });
}

void check_optimizer(Judge& judge, const Problem& problem, const Layout& layout) {
  const Optimizer optimizer = problem.training.optimizer;
  const SharderFacts& sharder = sharder_of(problem).facts;
  if (optimizer == Optimizer::adam_bf16 && sharder.adam_bf16_needs_shards) {
    judge.require(layout.zero_stage > 0, "layout.zero_stage", [&] {
      return fmt::format("= 0 has no sharded optimizer, which adam-bf16 needs in {}; use 1",
                         name_of(problem.training.framework));
    });
  }
  if (optimizer != Optimizer::muon || sharder.shards_muon) return;
  judge.require(layout.zero_stage < 2, "layout.zero_stage", [&] {
    return fmt::format("= {} is Megatron-FSDP, which does not run muon; use 1", layout.zero_stage);
  });
  judge.require(layout.shard_size == 0, "layout.shard_size", [&] {
    return fmt::format("= {} makes several optimizer instances, and Megatron's muon has one; use 0",
                       layout.shard_size);
  });
}

void check_offload(Judge& judge, const Problem& problem, const Layout& layout) {
  const auto name = name_of(layout.offload);
  const std::string why = offload_refusal(problem, layout.offload);
  judge.require(why.empty(), "layout.offload", [&] { return fmt::format("= {} {}", name, why); });
  judge.require(layout.pp == 1 || !offloads_activations(layout.offload), "layout.offload", [&] {
    return fmt::format("= {} moves activations only without a pipeline, but pp = {}; use pp 1",
                       name, layout.pp);
  });
  if (!offloads_optimizer(layout.offload)) return;
  const SharderFacts& sharder = sharder_of(problem).facts;
  const int least = offloads_parameters(layout.offload) ? sharder.offloads_weights_from
                                                        : sharder.offloads_optimizer_from;
  const int most = sharder.offloads_up_to;
  judge.require(layout.zero_stage >= least && layout.zero_stage <= most, "layout.zero_stage", [&] {
    return fmt::format("= {} does not go with offload: {} in {}; use {}", layout.zero_stage, name,
                       name_of(problem.training.framework), least == 1 ? 1 : 3);
  });
}

}  // namespace

void check_state(Judge& judge, const Problem& problem, const Layout& layout) {
  if (problem.training.lora.rank > 0) check_adapters(judge, problem, layout);
  check_optimizer(judge, problem, layout);
  check_evaluation(judge, problem, layout);
  if (layout.offload != Offload::none) check_offload(judge, problem, layout);
}

}  // namespace autotune
