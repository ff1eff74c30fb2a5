#include <fmt/format.h>

#include <set>

#include "problems.h"
#include "search/search.h"
#include "search/space.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr std::string_view kSmallJob = R"(
model: {layers: 8, hidden: 2048, ffn_hidden: 8192, heads: 16, vocab: 32000}
cluster: {gpu: h100, gpus: 8}
training: {seq_len: 4096, global_batch: 16}
)";

Case under(const char* framework, Overrides keys) {
  keys.push_back(fmt::format("training.framework={}", framework));
  return {kSmallJob, keys};
}

// The values of a key in the layouts that the search tries.
template <class Value>
std::set<Value> searched(const Case& job, Value Layout::*key) {
  const Space space(job.problem, job.choices);
  std::set<Value> values;
  for (const Slice& slice : space.slices()) {
    for (const Sizes& sizes : space.sizes_of(slice)) {
      Layout layout;
      sizes.apply_to(layout, job.problem.cluster.gpus);
      for (const std::size_t variant : space.variants_at(slice)) {
        if (space.apply_variant(variant, layout)) values.insert(layout.*key);
      }
    }
  }
  return values;
}

std::vector<Estimate> plans_of(const Case& job) {
  return search_layouts(job.problem, job.choices, {.top = 50, .advise = false}).plans;
}

}  // namespace

TEST_CASE("torchtitan gathers keys where Megatron passes them round a ring") {
  const Case titan = under("torchtitan", {"layout.cp=2"});
  CHECK(titan.estimate().layout.cp_exchange == CpExchange::all_gather);
  CHECK(searched(titan, &Layout::cp_exchange) ==
        std::set{CpExchange::all_gather, CpExchange::all_to_all});

  const Case megatron = under("megatron", {"layout.cp=2"});
  CHECK(megatron.estimate().layout.cp_exchange == CpExchange::ring);
  CHECK(searched(megatron, &Layout::cp_exchange) ==
        std::set{CpExchange::ring, CpExchange::all_to_all});
}

TEST_CASE("FSDP reshards after the forward pass by default, except in a pipeline") {
  const auto reshards = [](const Overrides& keys) {
    return under("torchtitan", keys).estimate().layout.reshard_after_forward;
  };
  CHECK(reshards({}));
  CHECK_FALSE(reshards({"layout.pp=2"}));
  CHECK_FALSE(reshards({"layout.pipeline_layout=Etttt|ttttL"}));
  CHECK(reshards({"layout.pp=2", "layout.reshard_after_forward=true"}));
  CHECK_FALSE(reshards({"layout.pp=2", "layout.reshard_after_forward=false"}));

  // With one rank a stage nothing is gathered, so the default decides.
  const Case deep = under("torchtitan", {"layout.pp=8"});
  CHECK(searched(deep, &Layout::reshard_after_forward) == std::set{false, true});
  CHECK_FALSE(plans_of(deep).at(0).layout.reshard_after_forward);
}

TEST_CASE("the search recomputes attention alone only in frameworks that can") {
  const auto offered = [](const char* framework) {
    const Case job = under(framework, {"training.attention=unfused"});
    return std::ranges::count(recompute_options(job.problem, job.choices, true), modules::core_attn,
                              &RecomputeOption::modules);
  };
  CHECK(offered("transformers") == 0);
  CHECK(offered("nanotron") == 0);
  CHECK(offered("megatron") == 1);
  CHECK(offered("megatron-deepspeed") == 1);
  CHECK(offered("torchtitan") == 1);
}

TEST_CASE("a shard_size that FSDP cannot have is refused, and one that it can is kept") {
  for (const char* framework : {"fsdp", "torchtitan", "transformers"}) {
    CAPTURE(framework);
    const Case three = under(framework, {"layout.shard_size=3"});
    const char* why = "layout.shard_size = 3 does not divide the 8 ranks";
    CHECK(contains(error_of([&] { return three.estimate(); }), why));
    CHECK(contains(error_of([&] { return plans_of(three); }), why));

    CHECK(under(framework, {"layout.shard_size=4"}).estimate().layout.shard_size == 4);
    CHECK(searched(under(framework, {"layout.shard_size=4"}), &Layout::zero_stage) == std::set{3});
    CHECK(searched(under(framework, {"layout.shard_size=[4, 0]"}), &Layout::zero_stage) ==
          std::set{0, 3});
  }
  const Case across_cp = under("torchtitan", {"layout.cp=4", "layout.shard_size=2"});
  CHECK(contains(error_of([&] { return across_cp.estimate(); }), "not a multiple of cp = 4"));
}

}  // namespace autotune
