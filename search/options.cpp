#include "search/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "autotune/error.h"
#include "model/core/deepspeed_sizes.h"
#include "model/core/names.h"
#include "model/cost/layer_cost.h"
#include "model/state/offload.h"
#include "model/state/sharder.h"

namespace autotune {
namespace {

constexpr int kLongSequence = 16384;  // below it, cp stays too small for two levels to pay

// Multiplies the list by one more key's values. `member` is that key in the layout `of`.
template <class Value>
void vary(std::vector<Variant>& variants, Layout& of, Value& member,
          const std::vector<Value>& chosen, const std::vector<Value>& otherwise) {
  const std::vector<Value>& values = chosen.empty() ? otherwise : chosen;
  std::vector<Variant> product;
  for (const Variant& variant : variants) {
    of = variant.values;
    for (std::size_t i = 0; i < values.size(); ++i) {
      member = values[i];
      Variant& next = product.emplace_back(Variant{.values = of, .group = variant.group});
      if (!chosen.empty()) next.group = static_cast<int>(variant.group * values.size() + i);
    }
  }
  variants = std::move(product);
}

template <class Value>
bool has(const std::vector<Value>& list, Value value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

// The default first. Stage 0 is never better than 1, nor FSDP's stage 2 than 3 without resharding.
std::vector<int> zero_stages(const Problem& problem, const LayoutChoices& choices) {
  const FrameworkSpec& spec = problem.spec();
  const std::vector<int>& shard_sizes = choices.shard_size;
  const Lora& lora = problem.training.lora;
  if (spec.zero_stage != 3) return sharder_of(problem).facts.searched_zero_stages;
  // On one GPU the Trainer runs without FSDP, and quantised weights are there to spare it.
  const bool unsharded = problem.cluster.gpus == 1 || lora.base_precision != BasePrecision::bf16;
  if (lora.rank > 0 && unsharded && shard_sizes.empty()) return {0, 3};
  // Stage 0 has no shards, so it would ignore the size that the job asks for.
  return shard_sizes.empty() || has(shard_sizes, 0) ? std::vector{3, 0} : std::vector{3};
}

// The default first. Where there is a ring, all-gather serves only a sliding window.
std::vector<CpExchange> cp_exchanges(const Problem& problem) {
  const FrameworkSpec& spec = problem.spec();
  if (problem.model.index_top_k > 0) return {CpExchange::all_gather};  // it has no other
  if (!spec.has_ring) return {CpExchange::all_gather, CpExchange::all_to_all};
  std::vector<CpExchange> exchanges;
  if (spec.passes_keys) exchanges.push_back(CpExchange::ring);
  if (spec.exchanges_heads) exchanges.push_back(CpExchange::all_to_all);
  if (spec.transformer_engine && problem.training.seq_len >= kLongSequence)
    exchanges.push_back(CpExchange::two_level);
  if (spec.passes_keys && problem.model.sliding_window > 0)
    exchanges.push_back(CpExchange::all_gather);
  return exchanges;
}

// Every set of the modules whose recomputation frees memory in this job, the smallest first.
std::vector<Modules> useful_module_sets(const Problem& problem) {
  const Model& model = problem.model;
  const bool unfused = problem.training.attention == Attention::unfused;
  Modules useful = unfused ? modules::core_attn : 0;
  if (problem.towers.has(Part::mlp)) useful |= modules::mlp;
  if (model.kv_lora_rank > 0) useful |= modules::mla_up_proj | modules::layernorm;
  if (model.experts > 0) useful |= modules::moe | modules::moe_act | modules::layernorm;
  if (model.shared_expert_ffn_hidden > 0) useful |= modules::shared_experts;
  useful &= problem.spec().searched_modules & ~modules_ruled_out(problem);
  std::vector<Modules> sets;
  for (Modules set = 1; set <= useful; ++set) {
    const bool twice =
        (set & modules::moe) != 0 && (set & (modules::moe_act | modules::shared_experts)) != 0;
    if ((set & ~useful) == 0 && !twice) sets.push_back(set);
  }
  std::stable_sort(sets.begin(), sets.end(),
                   [](Modules a, Modules b) { return std::popcount(a) < std::popcount(b); });
  return sets;
}

template <class Value>
std::vector<Value> without_zero(std::vector<Value> list) {
  std::erase(list, Value{0});
  return list;
}

std::vector<Recompute> recompute_modes(const LayoutChoices& choices, bool tries_per_op) {
  const bool by_modules = !without_zero(choices.recompute_modules).empty();
  const bool by_layers = !without_zero(choices.recompute_layers).empty();
  std::vector<Recompute> modes = choices.recompute;
  if (modes.empty()) {
    if (by_modules && by_layers) {
      throw Error(
          "layout.recompute_layers",
          "layout.recompute_layers and recompute_modules cannot be combined; leave one out");
    }
    if ((!by_modules || has(choices.recompute_modules, 0U)) &&
        (!by_layers || has(choices.recompute_layers, 0))) {
      modes.push_back(Recompute::none);
    }
    if (by_modules || (!by_layers && choices.recompute_modules.empty()))
      modes.push_back(Recompute::selective);
    if (by_layers || (!by_modules && choices.recompute_layers.empty()))
      modes.push_back(Recompute::full);
    if (tries_per_op && choices.recompute_modules.empty() && choices.recompute_layers.empty())
      modes.push_back(Recompute::per_op);
  }
  if (by_modules && !has(modes, Recompute::selective)) {
    throw Error("layout.recompute_modules",
                "layout.recompute_modules needs recompute: selective; set that, or leave it out");
  }
  if (by_layers && !has(modes, Recompute::full)) {
    throw Error("layout.recompute_layers",
                "layout.recompute_layers needs recompute: full; set that, or leave it out");
  }
  return modes;
}

// The numbers of layers that the Trainer's arguments can recompute.
std::vector<RecomputeOption> trainers_options(const Problem& problem) {
  std::vector<RecomputeOption> options;
  for (int layers = 1; layers <= problem.model.layers; ++layers) {
    if (problem.towers.recompute_stride(layers) > 0)
      options.push_back({Recompute::full, 0, layers});
  }
  return options;
}

std::vector<RecomputeOption> options_of(Recompute mode, const Problem& problem,
                                        const LayoutChoices& choices, bool searching) {
  std::vector<RecomputeOption> options;
  if (mode == Recompute::selective) {
    std::vector<Modules> sets = without_zero(choices.recompute_modules);
    if (sets.empty() && searching) sets = useful_module_sets(problem);
    if (sets.empty() && !choices.recompute.empty()) sets = {modules::core_attn};
    for (const Modules set : sets) options.push_back({mode, set});
    return options;
  }
  if (mode == Recompute::none) return {RecomputeOption{}};
  if (mode == Recompute::per_op) {
    if (problem.spec().recomputes_per_op) return {{mode, kPerOp}};
    throw Error(
        "layout.recompute",
        fmt::format(
            "layout.recompute = per-op does not exist in {}; use full, or framework: torchtitan",
            problem.spec().name));
  }
  if (const std::string_view key = rules_out_full_recompute(problem.training); !key.empty()) {
    if (choices.recompute.empty() && without_zero(choices.recompute_layers).empty()) return {};
    throw Error("layout.recompute", "layout.recompute = full cannot run under " + std::string(key) +
                                        "; use selective, or turn that off");
  }
  if (searching && choices.recompute_layers.empty()) {
    const bool pipelined = std::ranges::any_of(choices.pp, [](int pp) { return pp > 1; });
    if (problem.spec().recomputes_by_stride && !pipelined) return trainers_options(problem);
    return {{mode, 0, RecomputeOption::kAny}};
  }
  for (const int layers : without_zero(choices.recompute_layers))
    options.push_back({mode, 0, layers});
  if (options.empty()) options.push_back({mode});
  return options;
}

void keep_admitted(std::vector<RecomputeOption>& options, const Problem& problem,
                   std::vector<Offload> offloads) {
  std::erase_if(offloads, [&](Offload each) { return !offload_refusal(problem, each).empty(); });
  if (offloads.empty()) return;  // the rules say why
  std::erase_if(options, [&](const RecomputeOption& option) {
    return std::ranges::none_of(
        offloads, [&](Offload offload) { return offload_admits(problem, offload, option.mode); });
  });
  if (!options.empty()) return;
  const Recompute needed = recompute_under_offload(problem);
  throw Error(
      "layout.offload",
      fmt::format("layout.offload = {} {} in {}; use recompute: {}", name_of(offloads.front()),
                  needed == Recompute::none ? "cannot be combined with recomputation"
                                            : "moves the inputs of recomputed layers",
                  name_of(problem.training.framework), name_of(needed)));
}

// A pinned plan of any framework has the defaults, so those pass.
void refuse_deepspeed_sizes(const Problem& problem, const LayoutChoices& choices) {
  for (const DeepSpeedSize& size : kDeepSpeedSizes) {
    const std::vector<std::int64_t>& given = choices.*size.choices;
    if (std::ranges::count(given, size.by_default()) == std::ssize(given)) continue;
    const std::string key = fmt::format("layout.{}", size.name);
    throw Error(key, fmt::format("{} is a key of DeepSpeed, which {} does not read; leave it out, "
                                 "or use framework: deepspeed",
                                 key, name_of(problem.training.framework)));
  }
}

}  // namespace

void Variant::apply_to(Layout& layout, const Problem& problem) const {
  const auto take = [](const LayoutKey& key, auto& to, const auto& value) {
    if (key.chosen != Chosen::by_loop && to != value) to = value;
  };
  for_each_layout_key(take, layout, values);
  if (layout.tp == 1) layout.sequence_parallel = layout.tp_overlap = false;
  if (layout.cp == 1) layout.cp_exchange = CpExchange::ring;
  const int ranks = layout.dp * layout.cp;
  if (ranks == 1 && layout.pp == 1) layout.zero_stage = std::max(layout.zero_stage, lone_stage);
  if (layout.shard_size == kOneDomain)
    layout.shard_size = std::gcd(ranks, std::max(1, used_domain(problem.cluster) / layout.tp));
  if (layout.zero_stage == 0 || layout.shard_size == ranks) layout.shard_size = 0;
  const bool inverted = pipeline_inverts_resharding && layout.pp > 1;
  layout.reshard_after_forward = values.reshard_after_forward != inverted || layout.zero_stage < 3;
  layout.sync_each_batch = values.sync_each_batch && may_defer_reduction(problem, layout);
  if (!sizes_buckets) return;
  for (const DeepSpeedSize& size : kDeepSpeedSizes) {
    if (!size.applies_to(layout)) layout.*size.value = size.by_default();
  }
}

// Of two plans that cost the same, the earlier variant wins.
std::vector<Variant> variants_of(const Problem& problem, const LayoutChoices& choices) {
  const FrameworkSpec& spec = problem.spec();
  const SharderFacts& sharder = sharder_of(problem).facts;
  const std::vector either{true, false};
  if (!sharder.has_buckets) refuse_deepspeed_sizes(problem, choices);

  std::vector<Variant> variants(1);
  Layout of;
  vary(variants, of, of.sequence_parallel, choices.sequence_parallel,
       spec.sequence_parallel ? either : std::vector{false});
  vary(variants, of, of.tp_overlap, choices.tp_overlap,
       spec.transformer_engine ? std::vector{false, true} : std::vector{false});
  vary(variants, of, of.cp_exchange, choices.cp_exchange, cp_exchanges(problem));
  vary(variants, of, of.zero_stage, choices.zero_stage, zero_stages(problem, choices));
  // PyTorch's FSDP makes both of these a matter of one argument.
  vary(variants, of, of.shard_size, choices.shard_size,
       sharder.wraps ? std::vector{0, Variant::kOneDomain} : std::vector{0});
  vary(variants, of, of.reshard_after_forward, choices.reshard_after_forward,
       sharder.wraps ? either : std::vector{true});
  vary(variants, of, of.sync_each_batch, choices.sync_each_batch,
       spec.defers_reduction ? std::vector{false, true} : std::vector{false});
  const auto take_given = [&](const LayoutKey& key, auto& member, const auto& given) {
    if (key.chosen == Chosen::by_default && !given.empty()) vary(variants, of, member, given, {});
  };
  for_each_layout_key(take_given, of, choices);

  for (Variant& variant : variants) {
    // FSDP's pipeline holds all weights either way, so there resharding only adds gathers.
    variant.pipeline_inverts_resharding = sharder.wraps && choices.reshard_after_forward.empty();
    variant.sizes_buckets = sharder.has_buckets;
    const Offload offload = variant.values.offload;
    if (choices.zero_stage.empty() && offloads_optimizer(offload))
      variant.lone_stage = offloads_parameters(offload) ? 3 : sharder.offloads_gradients_from;
  }
  return variants;
}

std::pair<int, int> RecomputeOption::chunk_layers(int vpp, int largest_chunk) const {
  if (mode != Recompute::full) return {0, 0};
  if (stage_layers == kAny) return {1, largest_chunk};
  const int layers =
      stage_layers == kAll ? largest_chunk : std::min(ceil_div(stage_layers, vpp), largest_chunk);
  return {layers, layers};
}

void RecomputeOption::apply_to(Layout& layout, int layers_per_chunk) const {
  layout.recompute = mode;
  layout.recompute_modules = modules & ~kPerOp;
  layout.recompute_layers = layers_per_chunk * layout.vpp;
}

std::vector<RecomputeOption> recompute_options(const Problem& problem, const LayoutChoices& choices,
                                               bool searching) {
  const bool by_modules = !without_zero(choices.recompute_modules).empty();
  const bool by_layers = !without_zero(choices.recompute_layers).empty();
  std::vector<RecomputeOption> options;
  int group = 0;
  for (const Recompute mode :
       recompute_modes(choices, searching && problem.spec().recomputes_per_op)) {
    const bool listed =
        (mode == Recompute::selective && by_modules) || (mode == Recompute::full && by_layers);
    for (RecomputeOption& option : options_of(mode, problem, choices, searching)) {
      legal_modules(problem, option.modules & ~kPerOp, OnRefusal::raise);
      option.group = listed ? ++group : group;
      options.push_back(option);
    }
    if (listed || !choices.recompute.empty()) ++group;
  }
  if (!choices.offload.empty()) keep_admitted(options, problem, choices.offload);
  return options;
}

}  // namespace autotune
