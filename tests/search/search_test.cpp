#include "search/search.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "problems.h"
#include "search/space.h"
#include "src/output/fields.h"
#include "testing.h"

namespace autotune {
namespace {

constexpr std::string_view kSmall = R"(
model: {layers: 6, hidden: 2048, ffn_hidden: 8192, heads: 16, vocab: 32000}
cluster: {gpu: h100, gpus: 4}
training: {seq_len: 4096, global_batch: 8}
)";
constexpr unsigned kJobs = 60;

void add(Overrides& to, const Overrides& more) { to.insert(to.end(), more.begin(), more.end()); }

Overrides experts() { return {"model.experts=8", "model.top_k=4", "model.expert_ffn_hidden=1024"}; }

Overrides latent() {
  return {"model.q_lora_rank=512", "model.kv_lora_rank=256", "model.qk_nope_head_dim=128",
          "model.qk_rope_head_dim=64", "model.v_head_dim=128"};
}

Overrides random_model(Dice& dice) {
  Overrides keys{fmt::format("model.layers={}", dice.between(3, 8)),
                 fmt::format("model.vocab={}", dice.pick({1000, 32000, 150000})),
                 fmt::format("model.tied_embeddings={}", dice.chance(0.3)),
                 fmt::format("model.mtp_layers={}", dice.pick({0, 0, 1}))};
  if (dice.chance(0.4)) {
    add(keys, experts());
    keys.push_back(fmt::format("model.dense_layers={}", dice.between(0, 2)));
    keys.push_back(fmt::format("model.shared_expert_ffn_hidden={}", dice.pick({0, 0, 1024})));
  }
  if (dice.chance(0.25)) {
    add(keys, latent());
  } else {
    keys.push_back(fmt::format("model.kv_heads={}", dice.pick({2, 16})));
    if (dice.chance(0.3)) add(keys, {"model.sliding_window=512", "model.full_attention_every=2"});
  }
  return keys;
}

Overrides random_job(Dice& dice) {
  Overrides keys = random_model(dice);
  const int gpus = dice.pick({2, 4, 4, 6, 8});
  add(keys, {fmt::format("cluster.gpus={}", gpus),
             fmt::format("cluster.gpus_per_node={}", dice.pick({2, 8})),
             fmt::format("training.global_batch={}", gpus * dice.pick({1, 2, 13})),
             fmt::format("training.seq_len={}", dice.pick({768, 6144, 24576})),
             fmt::format("training.framework={}",
                         dice.pick({"megatron", "megatron", "megatron", "megatron", "deepspeed",
                                    "transformers", "torchtitan", "fsdp", "nanotron",
                                    "megatron-deepspeed", "other"})),
             dice.pick({"training.precision=bf16", "training.precision=bf16",
                        "training.precision=fp8", "training.attention=unfused"}),
             dice.pick({"layout.micro_batch=1", "layout.micro_batch=[1, 2]"})});
  if (dice.chance(0.5)) {
    keys.emplace_back(dice.pick(
        {"layout.vpp=[1, 2]", "layout.recompute=[none, full]", "layout.recompute_layers=[1, 2]",
         "layout.zero_stage=[0, 1]", "layout.dp_overlap=[true, false]", "layout.shard_size=[0, 2]",
         "layout.tp=[1, 2]", "layout.order=[tp-cp-ep-dp-pp, tp-cp-ep-pp-dp]"}));
  }
  return keys;
}

// Leaves the device that share of the memory which the fastest plan wants.
void squeeze(Case& job, double share) {
  job.problem.calibration.outside = {0, 0};
  job.problem.cluster.gpu.memory = Bytes{1} << 50;
  const SearchResult roomy =
      rank_layouts(job.problem, job.choices, {.top = 1, .threads = 1}, false);
  REQUIRE(roomy.plans.size() == 1);
  job.problem.cluster.gpu.memory =
      to_bytes(share * static_cast<double>(roomy.plans[0].required_bytes));
}

// Calls visit(job) for each of the seeded jobs, most of which are short of memory.
template <class Visit>
void for_each_job(Visit visit) {
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    Dice dice(seed);
    const Overrides keys = random_job(dice);
    INFO(fmt::format("seed {}: {}", seed, fmt::join(keys, " ")));
    Case job(kSmall, keys);
    squeeze(job, dice.real(0.45, 1.2));
    visit(job);
  }
}

std::string text_of(const Estimate& plan) {
  std::string text =
      fmt::format("{} s, {} bytes, risk {}:", plan.step_s, plan.required_bytes, plan.oom_risk);
  for_each_key(plan.layout, [&text](std::string_view key, const auto& value) {
    text += fmt::format(" {}={}", key, value);
  });
  return text;
}

void require_same_plans(const SearchResult& found, const SearchResult& expected) {
  REQUIRE(found.candidates == expected.candidates);
  REQUIRE(found.plans.size() == expected.plans.size());
  for (std::size_t i = 0; i < found.plans.size(); ++i) {
    CAPTURE(i);
    REQUIRE(text_of(found.plans[i]) == text_of(expected.plans[i]));
  }
}

// The order of plans: a tight one counts as far slower than any that is not.
double expected_s(const Estimate& plan) {
  return (plan.oom_risk > 0.02 ? 1e9 : 1) * plan.step_s / (1 - plan.oom_risk);
}

void require_parts_sum(const Estimate& plan) {
  double seconds = 0;
  for (const auto& cause : kTimeCauses) {
    CAPTURE(cause.first);
    REQUIRE(plan.time.*cause.second >= 0);
    seconds += plan.time.*cause.second;
  }
  REQUIRE(std::isfinite(plan.step_s));
  REQUIRE(seconds == Approx(plan.step_s).epsilon(1e-9));
  REQUIRE((plan.mfu > 0 && plan.mfu < 1));
  Bytes peak = 0;
  for (const Stage& stage : plan.stages) {
    Bytes bytes = 0;
    for (const auto& kind : kMemoryKinds) {
      REQUIRE(stage.memory.*kind.second >= 0);
      bytes += stage.memory.*kind.second;
    }
    REQUIRE(bytes == stage.peak_allocated_bytes);
    REQUIRE(bytes <= std::min(stage.peak_reserved_bytes, stage.required_bytes));
    peak = std::max(peak, bytes);
  }
  REQUIRE(peak == plan.peak_allocated_bytes);
}

// Each of the choices with each of the values pinned.
template <class Value>
void multiply(std::vector<LayoutChoices>& all, std::vector<Value> LayoutChoices::*key,
              std::initializer_list<Value> values) {
  std::vector<LayoutChoices> product;
  for (const LayoutChoices& choices : all) {
    for (const Value& value : values) (product.emplace_back(choices).*key) = {value};
  }
  all = std::move(product);
}

void drop_illegal(std::vector<LayoutChoices>& all, const Problem& problem) {
  std::erase_if(all, [&](const LayoutChoices& choices) {
    return !error_of([&] { return resolve_layout(problem, choices); }).empty();
  });
}

// Every layout of 4 GPUs, 4 layers and 4 sequences that `estimate` accepts, with its default split.
std::vector<LayoutChoices> every_layout(const Problem& problem) {
  std::vector<LayoutChoices> sized(1);
  for (const auto size :
       {&LayoutChoices::tp, &LayoutChoices::pp, &LayoutChoices::cp, &LayoutChoices::ep,
        &LayoutChoices::etp, &LayoutChoices::vpp, &LayoutChoices::micro_batch}) {
    multiply(sized, size, {1, 2, 3, 4});
    drop_illegal(sized, problem);
  }
  multiply(sized, &LayoutChoices::tp_overlap, {false, true});
  multiply(sized, &LayoutChoices::zero_stage, {1, 3});
  multiply(sized, &LayoutChoices::cp_exchange, {CpExchange::ring, CpExchange::all_to_all});
  drop_illegal(sized, problem);

  std::vector<LayoutChoices> all = sized;
  std::vector<LayoutChoices> full = sized;
  multiply(full, &LayoutChoices::recompute_layers, {1, 2, 3, 4});
  multiply(sized, &LayoutChoices::recompute_modules,
           {modules::core_attn, modules::layernorm, modules::mlp, modules::moe, modules::moe_act,
            modules::moe_act | modules::layernorm, modules::moe | modules::layernorm});
  all.insert(all.end(), full.begin(), full.end());
  all.insert(all.end(), sized.begin(), sized.end());
  drop_illegal(all, problem);
  return all;
}

SearchResult advise(const Case& job) {
  return search_layouts(job.problem, job.choices, {.top = 1});
}

bool has_plan(const Case& job) {
  return !rank_layouts(job.problem, job.choices, {.top = 1}, false).plans.empty();
}

std::vector<int> suggested(const SearchResult& result, std::string_view key) {
  std::vector<int> values;
  for (const Suggestion& suggestion : result.suggestions) {
    if (suggestion.key == key) values.push_back(suggestion.value);
  }
  return values;
}

// JSON has no NaN or infinity, and writes null for them.
void require_sound(const Job& job, const Estimate& plan) {
  require_parts_sum(plan);
  nlohmann::json json = nlohmann::json::parse(to_json(job, plan));
  // JSON writes a number that is not finite as null. These are null where they are unknown.
  for (const char* key : {"cluster", "training", "dispatcher", "expert_imbalance",
                          "survives_imbalance", "days", "cost"})
    json.erase(key);
  REQUIRE_FALSE(contains(json.dump(), "null"));
  REQUIRE(std::isfinite(plan.expert_imbalance + plan.survives_imbalance));
}

SearchResult same_with_and_without_pruning(const Case& job, int top) {
  const auto rank = [&](bool prune) {
    return rank_layouts(job.problem, job.choices, {.top = top, .threads = 1, .prune = prune}, true);
  };
  SearchResult all = rank(false);
  require_same_plans(rank(true), all);
  return all;
}

}  // namespace

TEST_CASE("pruning and threads change none of the top plans") {
  int recomputing = 0;
  int risky = 0;
  for_each_job([&](const Case& job) {
    const auto rank = [&job](const SearchOptions& options) {
      return rank_layouts(job.problem, job.choices, options, true);
    };
    SearchResult all = rank({.top = 8, .threads = 1, .prune = false});
    require_same_plans(rank({.top = 8, .threads = 1}), all);
    require_same_plans(rank({.top = 8, .threads = 3}), all);
    if (all.plans.empty()) return;
    all.plans.resize(1);
    require_same_plans(rank({.top = 1, .threads = 2}), all);
    recomputing += all.plans[0].layout.recompute != Recompute::none ? 1 : 0;
    risky += all.plans[0].oom_risk > 1e-3 ? 1 : 0;
  });
  CHECK(recomputing >= 5);  // or the jobs would prove little
  CHECK(risky >= 2);
}

TEST_CASE("pruning changes none of the top plans where the state and its traffic decide") {
  int pipelines = 0;
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    Dice dice(seed);
    Overrides keys = random_job(dice);
    add(keys, {"cluster.gpus=8", "cluster.gpus_per_node=2", "training.seq_len=256", "layout.cp=1",
               fmt::format("training.global_batch={}", dice.pick({8, 32})),
               fmt::format("cluster.node_network_gbit={}", dice.pick({5, 50})),
               dice.pick({"layout.dp_overlap=true", "layout.dp_overlap=false"})});
    INFO(fmt::format("seed {}: {}", seed, fmt::join(keys, " ")));
    Case job(kSmall, keys);
    squeeze(job, dice.real(0.6, 1.2));
    const SearchResult all = same_with_and_without_pruning(job, 3);

    REQUIRE(has_safe_layout(job.problem, job.choices, {}) ==
            (!all.plans.empty() && !all.plans[0].tight));
    for (const Estimate& plan : all.plans)
      pipelines += plan.layout.pp > 1 && plan.layout.dp > 1 ? 1 : 0;
  }
  CHECK(pipelines >= 10);
}

TEST_CASE("pruning keeps the plans with ep of a model whose experts all see every token without") {
  Overrides keys = experts();
  add(keys, {"model.experts=32", "model.top_k=1", "model.expert_ffn_hidden=8192",
             "model.router_scales_inputs=true", "framework=transformers", "global_batch=64",
             "layout.ep=[1, 2, 4]"});
  const Case job(kSmall, keys);
  const SearchResult all = same_with_and_without_pruning(job, 4);
  CHECK(all.plans.at(0).layout.ep > 1);
}

TEST_CASE("a sweep's search and the advice's find what the whole search does") {
  int safe = 0;
  Layout last;
  for_each_job([&](const Case& job) {
    const SearchOptions best{.top = 1, .threads = 2, .advise = false};
    const SearchResult ranked = rank_layouts(job.problem, job.choices, best, true);
    const bool has_safe = !ranked.plans.empty() && !ranked.plans[0].tight;
    REQUIRE(has_safe_layout(job.problem, job.choices, best) == has_safe);
    const std::optional<Estimate> advised = best_safe_plan(job.problem, job.choices, best);
    REQUIRE(advised.has_value() == has_safe);
    if (advised && job.problem.spec().schedules != kEverySchedule)
      REQUIRE(advised->layout == ranked.plans[0].layout);
    if (ranked.candidates == 0) return;
    const SearchResult whole = search_layouts(job.problem, job.choices, best);
    const SearchResult alone = plans_alone(job.problem, job.choices, best, &last);
    REQUIRE(alone.plans.size() == whole.plans.size());
    if (whole.plans.empty()) return;
    REQUIRE(alone.plans[0].layout == whole.plans[0].layout);
    last = whole.plans[0].layout;
    safe += has_safe ? 1 : 0;
  });
  CHECK(safe >= 5);
}

TEST_CASE("a rule that the search asks once for a slice has one answer at all its sizes") {
  int refused = 0;
  for_each_job([&refused](const Case& job) {
    const Space space(job.problem, job.choices);
    const auto allows = [&job](const Sizes& sizes, const Variant& variant) {
      Layout layout;
      sizes.apply_to(layout, job.problem.cluster.gpus);
      REQUIRE((sizes.pp == 1 || legal_sizes(job.problem, layout, OnRefusal::answer)));
      variant.apply_to(layout, job.problem);
      return legal_options(job.problem, layout, OnRefusal::answer, OptionRules::of_slice);
    };
    for (const Slice& slice : space.order_is_listed() ? std::vector<Slice>{} : space.slices()) {
      for (const Sizes& sizes : space.sizes_of(slice)) {
        for (const Variant& variant : space.variants()) {
          REQUIRE(allows(sizes, variant) == allows({slice}, variant));
          refused += allows(sizes, variant) ? 0 : 1;
        }
      }
    }
  });
  CHECK(refused > 0);
}

TEST_CASE("pruning changes none of the top plans under a table of layer times") {
  Dice dice(5);
  for_each_job([&dice](Case& job) {
    TableTimes table;
    const auto fill = [&dice](TimedGrid& grid) {
      for (const GridPoint at : {GridPoint{1, 1, 512}, {1, 4, 512}, {4, 1, 512}, {4, 1, 4096}})
        grid.add(at, {dice.real(0.2, 3), 1});
    };
    for (auto& layer : table.operations) {
      for (auto& [kernels, host] : layer) {
        fill(kernels);
        fill(host);
      }
    }
    fill(table.optimizer);
    job.problem.table = std::make_shared<const TableTimes>(table);
    same_with_and_without_pruning(job, 4);
  });
}

TEST_CASE("pruning changes none of the top plans with every schedule on") {
  std::set<PipelineSchedule> chosen;
  for (unsigned seed = 0; seed < kJobs; ++seed) {
    Dice dice(seed);
    Overrides keys = random_model(dice);
    const std::string framework = dice.pick({"other", "other", "torchtitan"});
    add(keys,
        {"framework=" + framework, "model.layers=8", "model.mtp_layers=0",
         "model.tied_embeddings=false", fmt::format("global_batch={}", dice.pick({4, 8, 12, 96})),
         "layout.pp=[2, 4]", "cp=1", "micro_batch=[1, 2]",
         fmt::format("cluster.gpus_per_node={}", dice.pick({2, 8}))});
    if (dice.chance(0.4)) keys.emplace_back("schedule=[1f1b, gpipe, zero-bubble, zbv, dualpipev]");
    INFO(fmt::format("seed {}: {}", seed, fmt::join(keys, " ")));
    Case job(kSmall, keys);
    squeeze(job, dice.real(0.6, 1.3));
    const SearchResult all = same_with_and_without_pruning(job, 8);

    for (const Estimate& plan : all.plans) {
      chosen.insert(plan.layout.schedule);
      require_parts_sum(plan);
      REQUIRE(text_of(job.estimate(pin(plan.layout))) == text_of(plan));
    }
  }
  CHECK(chosen.size() == 5);
}

TEST_CASE("DeepSpeed's buffers are lowered only if nothing fits, with or without pruning") {
  int lowered = 0;
  int offloaded = 0;
  for (const double share : {1.3, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2}) {
    CAPTURE(share);
    Case job(kSmall, {"framework=deepspeed", "model.layers=24", "seq_len=512", "micro_batch=1",
                      "recompute=[none, full]", "stage3_max_reuse_distance=[2e8, 0]"});
    squeeze(job, share);
    const auto search = [&job](bool prune) {
      return search_layouts(job.problem, job.choices,
                            {.top = 8, .threads = 1, .prune = prune, .advise = false});
    };
    const SearchResult all = search(false);
    require_same_plans(search(true), all);
    if (all.plans.empty()) continue;
    const Layout& best = all.plans.front().layout;
    const auto plain = rank_layouts(job.problem, job.choices, {.top = 1}, false).plans;
    const bool defaults_fit = !plain.empty() && !plain.front().tight;
    const bool has_defaults = best.reduce_bucket_size == 500'000'000;
    if (best.offload == Offload::none && !all.plans.front().tight)
      CHECK(has_defaults == defaults_fit);
    if (best.zero_stage == 3)
      CHECK((best.stage3_max_reuse_distance == 200'000'000 || best.stage3_max_reuse_distance == 0));
    lowered += has_defaults ? 0 : 1;
    offloaded += !has_defaults && best.offload != Offload::none ? 1 : 0;
  }
  CHECK(lowered > offloaded);  // or the jobs would prove little
  CHECK(offloaded > 0);
}

TEST_CASE("pruning changes none of a hybrid's top plans") {
  const Overrides mamba{"model.mamba_heads=64", "model.mamba_head_dim=64",
                        "model.mamba_state_dim=128", "model.mamba_groups=2"};
  std::vector<Overrides> models{experts(), mamba, experts(), latent()};
  add(models[0], mamba);
  add(models[0], {"model.layers=8", "model.block_pattern=MEM*EM-E"});
  add(models[1], {"model.block_pattern=M*-"});
  add(models[2],
      {"model.linear_value_heads=32", "model.linear_key_heads=4", "model.linear_key_head_dim=128",
       "model.linear_value_head_dim=128", "model.full_attention_every=3", "model.dense_layers=1"});
  add(models[3], {"model.index_top_k=512", "model.index_heads=16", "model.index_head_dim=128",
                  "layout.cp_exchange=all-gather"});
  int recomputing = 0;
  for (Overrides& keys : models) {
    add(keys, {"training.seq_len=16384", "model.vocab=1024", "layout.micro_batch=1"});
    for (const double share : {1.2, 0.8, 0.55}) {
      CAPTURE(keys, share);
      Case job(kSmall, keys);
      squeeze(job, share);
      const SearchResult all = same_with_and_without_pruning(job, 8);

      for (const Estimate& plan : all.plans) {
        require_parts_sum(plan);
        recomputing += plan.layout.recompute != Recompute::none ? 1 : 0;
      }
    }
  }
  CHECK(recomputing >= 5);
}

TEST_CASE("plans fit, come in order, estimate to themselves, and have parts that sum") {
  for_each_job([](const Case& job) {
    const SearchResult result =
        rank_layouts(job.problem, job.choices, {.top = 8, .threads = 1}, true);
    REQUIRE(result.plans.empty() == result.closest.has_value());
    if (result.closest) {
      REQUIRE_FALSE(result.closest->fits);
      REQUIRE(text_of(job.estimate(pin(result.closest->layout))) == text_of(*result.closest));
    }
    double before = 0;
    for (const Estimate& plan : result.plans) {
      INFO(text_of(plan));
      REQUIRE(plan.fits);
      REQUIRE(expected_s(plan) >= before * (1 - 1e-9));
      before = expected_s(plan);
      REQUIRE(text_of(job.estimate(pin(plan.layout))) == text_of(plan));
      require_parts_sum(plan);
    }
  });
}

TEST_CASE("no layout that can be written by hand beats the best plan") {
  for (Overrides keys : {Overrides{}, experts(), Overrides{"training.attention=unfused"}}) {
    add(keys, {"model.layers=4", "model.vocab=1024", "training.global_batch=4",
               "training.seq_len=16384"});
    Case job(kSmall, keys);
    const std::vector<LayoutChoices> layouts = every_layout(job.problem);
    REQUIRE(layouts.size() > 200);
    for (const double share : {2.0, 1.01, 0.8}) {
      CAPTURE(keys, share);
      squeeze(job, share);
      const SearchResult result = rank_layouts(job.problem, {}, {.top = 1}, false);
      REQUIRE(result.plans.size() == 1);
      std::optional<Estimate> best;
      for (const LayoutChoices& choices : layouts) {
        const Estimate plan = job.estimate(choices);
        if (plan.fits && (!best || expected_s(plan) < expected_s(*best))) best = plan;
      }
      REQUIRE(best);
      INFO(text_of(*best) + '\n' + text_of(result.plans[0]));
      CHECK(expected_s(result.plans[0]) <= expected_s(*best) * (1 + 1e-9));
    }
  }
}

TEST_CASE("a plan with room to spare recomputes nothing, even where traffic would hide it") {
  for (const std::string framework : {"megatron", "fsdp", "deepspeed", "torchtitan"}) {
    for (const int gbit : {10, 25, 40}) {
      const Case job(
          R"(
model: llama3-8b
cluster: {gpu: h100, gpus: 64}
training: {seq_len: 1024, global_batch: 64}
layout: {tp: 1, cp: 1, pp: 1, zero_stage: 3, shard_size: 0}
)",
          {"training.framework=" + framework, fmt::format("cluster.node_network_gbit={}", gbit)});
      INFO(framework << " at " << gbit);
      const Estimate best = rank_layouts(job.problem, job.choices, {.top = 1}, false).plans.at(0);
      CHECK(best.layout.recompute == Recompute::none);
    }
  }
}

TEST_CASE("NVIDIA's layout for DeepSeek-V3 is inside the open search's space") {
  const Case job(complete(load_job("examples/deepseek-v3-nvidia.yaml")));
  const Resolved nvidia = resolve_layout(job.problem, job.choices);
  const LayoutChoices open;
  const Space space(job.problem, open);

  int sizes_found = 0;
  for (const Slice& slice : space.slices()) {
    if (slice.tp != 2 || slice.cp != 1 || slice.micro_batch != 1) continue;
    for (const Sizes& sizes : space.sizes_of(slice)) {
      sizes_found += sizes.pp == 8 && sizes.ep == 64 && sizes.etp == 1 ? 1 : 0;
    }
  }
  CHECK(sizes_found == 1);

  int variants_found = 0;
  for (const std::size_t variant : space.variants_at({.tp = 2})) {
    Layout layout = nvidia.layout;
    variants_found += space.apply_variant(variant, layout) && layout == nvidia.layout ? 1 : 0;
  }
  CHECK(variants_found == 1);

  const std::vector<Interleaving>& interleavings = space.interleavings(8);
  const auto four = std::ranges::find(interleavings, 4, &Interleaving::vpp);
  REQUIRE((four != interleavings.end()));
  CHECK(std::ranges::count(four->splits, nvidia.split, &Chunks::split) == 1);
  CHECK(std::ranges::count(space.recompute(), modules::mla_up_proj | modules::mlp,
                           &RecomputeOption::modules) == 1);
}

TEST_CASE("when nothing fits, the fewest nodes and the longest sequence that do are named") {
  const auto with = [](int gpus, int seq_len) {
    return Case(kSmall, {"model.layers=24", "cluster.gpus_per_node=2", "cluster.gpu.memory=20GiB",
                         "training.global_batch=48", fmt::format("cluster.gpus={}", gpus),
                         fmt::format("training.seq_len={}", seq_len)});
  };
  constexpr int kLong = 3 << 16;
  const SearchResult result = advise(with(2, kLong));
  REQUIRE(result.plans.empty());
  REQUIRE(result.closest);
  CHECK(result.closest->required_bytes > result.closest->capacity_bytes);
  CHECK_FALSE(result.closest->notes.empty());
  for (const Suggestion& suggestion : result.suggestions) CHECK(suggestion.best.fits);

  const std::vector<int> gpus = suggested(result, "cluster.gpus");
  REQUIRE(gpus.size() == 1);
  CHECK(has_plan(with(gpus[0], kLong)));
  for (int fewer = 4; fewer < gpus[0]; fewer += 2) CHECK_FALSE(has_plan(with(fewer, kLong)));

  const std::vector<int> lengths = suggested(result, "training.seq_len");
  REQUIRE(lengths.size() == 1);
  CHECK(has_plan(with(2, lengths[0])));
  CHECK_FALSE(has_plan(with(2, lengths[0] + lengths[0] / 4)));
}

TEST_CASE("the closest layout needs no more memory than any that can be written by hand") {
  Case job(kSmall, {"model.layers=4", "training.global_batch=4", "cluster.gpu.memory=1GiB"});
  const SearchResult result = rank_layouts(job.problem, {}, {}, true);
  REQUIRE(result.closest);
  Bytes least = std::numeric_limits<Bytes>::max();
  for (const LayoutChoices& choices : every_layout(job.problem)) {
    least = std::min(least, job.estimate(choices).required_bytes);
  }
  CHECK(result.closest->required_bytes <= least);
}

TEST_CASE("an awkward batch or number of GPUs gets its neighbours, and a round one none") {
  const auto with = [](int gpus, int batch) {
    return Case(kSmall, {fmt::format("cluster.gpus={}", gpus),
                         fmt::format("training.global_batch={}", batch)});
  };
  CHECK(advise(with(32, 256)).suggestions.empty());
  CHECK(suggested(advise(with(32, 257)), "training.global_batch") == std::vector{256, 288});

  const std::string prime = error_of([&] { return advise(with(31, 256)); });
  CAPTURE(prime);
  CHECK(contains(prime, "no layout is legal"));
  CHECK(contains(prime, "cluster.gpus = 32 has a plan"));
  CHECK(contains(prime, "training.global_batch = 248 has a plan"));
}

TEST_CASE("extreme jobs get sound numbers from estimate and search") {
  const std::vector<Overrides> extremes{
      {"cluster.gpus=2097152", "training.global_batch=4194304"},
      {"cluster.gpus=1", "training.global_batch=4194304"},
      {"model.layers=1024", "model.mtp_layers=16"},
      {"model.layers=1024", "cluster.gpus=1024", "layout.pp=1024", "training.global_batch=64"},
      {"layout.pp=2", "layout.vpp=3", "training.global_batch=4194304"},
      {"training.seq_len=16777216", "training.attention=unfused", "model.vocab=16777216"},
      {"training.seq_len=16777216", "training.global_batch=4194304", "layout.micro_batch=1048576"},
      {"training.seq_len=1", "model.vocab=1", "model.layers=1"},
      {"cluster.gpus=1048573", "training.global_batch=1048573", "training.seq_len=8191"},
      {"model.hidden=1048576", "model.ffn_hidden=1048576", "model.heads=4096", "model.layers=100"},
      {"model.experts=65536", "model.top_k=65536", "layout.ep=4"},
      {"cluster.gpu.memory=1GiB"},
      {"cluster.memory_margin=79GiB"},
      {"cluster.gpus=1048576", "layout.cp=1048576", "training.seq_len=16777216"}};
  for (const Overrides& keys : extremes) {
    CAPTURE(keys);
    const Job job = parse_job(kSmall, keys);
    require_sound(job, estimate(job));
    const SearchResult result = search(job, {.top = 2, .advise = false});
    require_sound(job, result.closest ? *result.closest : result.plans.at(0));
  }
}

TEST_CASE("huge pinned sizes are refused by estimate, search and ranks, without overflow") {
  const Job sane = parse_job(kSmall, experts());
  for (const int size : {1 << 16, 1 << 24, std::numeric_limits<int>::max()}) {
    Job all = sane;
    for (const auto key :
         {&LayoutChoices::tp, &LayoutChoices::pp, &LayoutChoices::dp, &LayoutChoices::cp,
          &LayoutChoices::ep, &LayoutChoices::etp, &LayoutChoices::vpp, &LayoutChoices::micro_batch,
          &LayoutChoices::shard_size, &LayoutChoices::first_stage_layers}) {
      Job one = sane;
      one.layout.*key = all.layout.*key = {size};
      for (const Job& job : {one, all}) {
        CAPTURE(size);
        CHECK_THROWS_AS(estimate(job), Error);
        CHECK_THROWS_AS(search(job, {.advise = false}), Error);
        CHECK_THROWS_AS(ranks(job), Error);
      }
    }
  }
}

TEST_CASE("lists of every size from 1 to 256 find the open search's best plan") {
  Case job(kSmall, {});
  LayoutChoices lists;
  for (int size = 1; size <= 256; ++size) lists.tp.push_back(size);
  lists.pp = lists.dp = lists.cp = lists.ep = lists.vpp = lists.micro_batch = lists.tp;
  CHECK(text_of(rank_layouts(job.problem, lists, {.top = 1}, false).plans.at(0)) ==
        text_of(rank_layouts(job.problem, {}, {.top = 1}, false).plans.at(0)));
}

TEST_CASE("every kind of group of 131,072 ranks holds each of them") {
  const Ranks all = ranks(parse_job(kSmall, {"cluster.gpus=131072", "training.global_batch=131072",
                                             "layout.tp=8", "layout.pp=4"}));
  REQUIRE_FALSE(all.sets.empty());
  for (const GroupSet& set : all.sets) {
    std::vector<bool> seen(131072);
    for (const std::vector<int>& group : set.groups) {
      for (const int rank : group) seen.at(rank) = true;
    }
    CHECK(std::count(seen.begin(), seen.end(), false) == 0);
  }
}

TEST_CASE("an order that omits a size leaves it at 1") {
  const Case job(kSmall, {"layout.order=tp-dp"});
  const SearchResult result = rank_layouts(job.problem, job.choices, {.top = 100}, true);
  REQUIRE(result.plans.size() > 1);
  for (const Estimate& plan : result.plans) CHECK(plan.layout.pp * plan.layout.cp == 1);
}

TEST_CASE("the range of the step time widens where evidence is thin, and a note says why") {
  const auto spread = [](const Estimate& plan) {
    return plan.step_s_range[1] / plan.step_s_range[0];
  };
  const Estimate usual = Case(kSmall, {}).estimate();
  CHECK(usual.notes.empty());
  CHECK(usual.step_s_range[0] < usual.step_s);
  CHECK(usual.step_s < usual.step_s_range[1]);

  Case new_gpu(kSmall, {});
  new_gpu.problem.calibration.untried = true;
  for (const Case& job : {new_gpu, Case(kSmall, {"training.seq_len=65536"}),
                          Case(kSmall, {"cluster.gpus_per_node=1", "layout.tp=4"})}) {
    const Estimate plan = job.estimate();
    CHECK(spread(plan) > spread(usual));
    CHECK(any_has(plan.notes, "range is wider"));
  }
}

}  // namespace autotune
