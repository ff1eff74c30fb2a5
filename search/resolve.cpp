#include "search/resolve.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/error.h"
#include "model/core/launch_limits.h"
#include "model/core/layout_keys.h"
#include "model/ranks/grid.h"
#include "model/rules/speedups.h"
#include "model/step/estimate.h"
#include "model/step/priced_layout.h"
#include "search/balancer.h"
#include "search/options.h"
#include "search/splits.h"

namespace autotune {
namespace {

void refuse_lists(const LayoutChoices& choices) {
  const auto one = [](const LayoutKey& each, const auto& list) {
    if (list.size() <= 1) return;
    const std::string key = fmt::format("layout.{}", each.name);
    throw Error(key,
                fmt::format("{} lists {} values, but this needs one layout; give one value, or "
                            "use `autotune search`",
                            key, list.size()));
  };
  for_each_layout_key(one, choices);
}

int first_or(const std::vector<int>& list, int otherwise) {
  return list.empty() ? otherwise : list.front();
}

Layout first_sizes(const Problem& problem, const LayoutChoices& choices) {
  Layout layout{.tp = first_or(choices.tp, 1),
                .cp = first_or(choices.cp, 1),
                .ep = first_or(choices.ep, 1),
                .etp = first_or(choices.etp, 1),
                .micro_batch = first_or(choices.micro_batch, 1)};
  // A pipeline_layout's chunks tell whichever of pp and vpp is not given.
  const int chunks = choices.pipeline_layout.empty()
                         ? 1
                         : parse_split(choices.pipeline_layout.front(), problem.model).chunks();
  if (!choices.schedule.empty()) layout.schedule = choices.schedule.front();
  const bool interleaved =
      layout.schedule == PipelineSchedule::zero_bubble && problem.spec().splits_by_autograd;
  const int fewest = is_vee(layout.schedule) || interleaved ? 2 : 1;
  layout.pp = first_or(choices.pp, std::max(1, chunks / first_or(choices.vpp, fewest)));
  layout.vpp = first_or(choices.vpp, std::max(fewest, chunks / layout.pp));
  layout.dp =
      first_or(choices.dp, std::max(1, problem.cluster.gpus / layout.tp / layout.pp / layout.cp));
  return layout;
}

void choose_variant(const Problem& problem, const LayoutChoices& choices,
                    std::span<const Variant> variants, Layout& layout) {
  const auto take_first = [&](bool exported) {
    return std::ranges::any_of(variants, [&](const Variant& variant) {
      variant.apply_to(layout, problem);
      return legal_options(problem, layout, OnRefusal::answer) &&
             !(exported && launch_limit(problem.model, problem.training, layout, choices));
    });
  };
  if (!take_first(true) && !take_first(false)) {
    variants.front().apply_to(layout, problem);
    legal_options(problem, layout, OnRefusal::raise);
  }
  dense_grid(layout);  // these refuse an order that omits a size
  expert_grid(layout);
}

void apply_recomputation(const RecomputeOption& option, const Split& split, Layout& layout) {
  option.apply_to(layout, option.chunk_layers(layout.vpp, std::ranges::max(split.layers)).first);
}

// By what the layout's layers cost with its recomputation.
std::vector<Split> splits_by_cost(const Problem& problem, const Layout& layout,
                                  const RecomputeOption& option) {
  const Placements placements = place_groups(problem.cluster, layout);
  PricedBlocks blocks(problem);
  blocks.update(layout, placements);
  const bool whole =
      option.mode == Recompute::full && (option.stage_layers == RecomputeOption::kAll ||
                                         option.stage_layers >= problem.model.layers / layout.pp);
  Balancer balancer(problem);
  balancer.set_costs(layout, placements, blocks,
                     whole ? recomputed_layer_costs(problem, layout, blocks)
                           : layer_costs(problem, layout, blocks, option.modules));
  return balancer.splits(pipeline_of(problem, layout));
}

// Of the splits by count and those by cost, the fastest that fits, or else the fastest.
Split best_split(const Problem& problem, Layout layout, const RecomputeOption& option,
                 std::vector<Split> splits) {
  for (Split& split : splits_by_cost(problem, layout, option)) splits.push_back(std::move(split));

  const auto capacity = static_cast<double>(problem.cluster.gpu.memory);
  std::vector<std::pair<bool, Seconds>> ranks;
  for (const Split& split : splits) {
    apply_recomputation(option, split, layout);
    PricedLayout priced(problem, layout, split);
    ranks.emplace_back(priced.step().fit(capacity).required > capacity, priced.step().time());
  }
  return splits[std::ranges::min_element(ranks) - ranks.begin()];
}

}  // namespace

void check_orders(const LayoutChoices& choices) {
  for (const std::string& order : choices.order) static_cast<void>(Grid({}, order));
}

void take_recomputation(const RecomputeOption& option, Resolved& resolved) {
  Layout& layout = resolved.layout;
  resolved.notes.clear();
  const int largest = std::ranges::max(resolved.split.layers);
  apply_recomputation(option, resolved.split, layout);
  if (option.stage_layers > 0 && option.stage_layers != layout.recompute_layers) {
    resolved.notes.push_back(
        fmt::format("recompute_layers is {}, not {}: each of a stage's {} chunks recomputes as "
                    "many, and at most all {}.",
                    layout.recompute_layers, option.stage_layers, layout.vpp, largest));
  }
}

Resolved first_layout(const Problem& open, const LayoutChoices& choices) {
  const Problem problem = settled(open, choices);
  check_orders(choices);
  Resolved resolved = first_of_variants(problem, choices, variants_of(problem, choices));
  record_split(resolved.layout, resolved.split, problem.model);
  return resolved;
}

Resolved first_of_variants(const Problem& problem, const LayoutChoices& choices,
                           std::span<const Variant> variants) {
  Resolved resolved{.layout = first_sizes(problem, choices)};
  Layout& layout = resolved.layout;
  legal_sizes(problem, layout, OnRefusal::raise);
  choose_variant(problem, choices, variants, layout);
  legal_schedule(problem, layout, OnRefusal::raise);
  const int chunks = layout.pp * layout.vpp;
  const bool even = problem.model.layers % chunks == 0 && !splits_are_listed(choices);
  std::vector<Split> splits;
  if (!even) splits = Splitter(problem, choices).splits(pipeline_of(layout), OnRefusal::raise);
  const RecomputeOption option = recompute_options(problem, choices, false).front();
  if (even) {
    resolved.split = {std::vector(chunks, problem.model.layers / chunks), chunks - 1};
  } else {
    resolved.balanced = !splits_are_listed(choices);
    resolved.split =
        resolved.balanced ? best_split(problem, layout, option, splits) : splits.front();
  }
  record_speedups(layout, problem);

  take_recomputation(option, resolved);
  return resolved;
}

Resolved resolve_layout(const Problem& problem, const LayoutChoices& choices) {
  refuse_lists(choices);
  return first_layout(problem, choices);
}

Estimate estimate_choices(const Problem& problem, const LayoutChoices& choices) {
  const Resolved resolved = resolve_layout(problem, choices);
  Estimate result = estimate_layout(settled(problem, choices), resolved.layout, resolved.split);
  result.notes.insert(result.notes.end(), resolved.notes.begin(), resolved.notes.end());
  return result;
}

}  // namespace autotune
