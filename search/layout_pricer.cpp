#include "search/layout_pricer.h"

#include "model/core/layout_keys.h"
#include "model/step/estimate.h"

namespace autotune {
namespace {

constexpr std::size_t kMostKept = 1024;  // of each kind; then all are dropped

bool have_same_variants(const LayoutChoices& a, const LayoutChoices& b) {
  bool same = true;
  const auto compare = [&same](const LayoutKey& key, const auto& list, const auto& other) {
    same = same && (key.chosen == Chosen::by_loop || list == other);
  };
  for_each_layout_key(compare, a, b);
  return same;
}

}  // namespace

LayoutPricer::LayoutPricer(Problem settled_problem)
    : problem_(std::move(settled_problem)), step_flops_(step_flops(problem_)) {}

const std::vector<Variant>& LayoutPricer::variants_for(const LayoutChoices& choices) {
  for (const auto& [known, variants] : variants_) {
    if (have_same_variants(known, choices)) return variants;
  }
  check_orders(choices);
  if (variants_.size() == kMostKept) variants_.clear();
  return variants_.emplace_back(choices, variants_of(problem_, choices)).second;
}

// The key has what layouts differ in most often, and what only the costs of layers read. `update`
// finds any other change.
LayoutPricer::Prices& LayoutPricer::prices_for(const Layout& layout, const Placements& placements) {
  const int flags = (layout.sequence_parallel ? 1 : 0) + (layout.tp_overlap ? 2 : 0) +
                    4 * static_cast<int>(layout.cp_exchange) +
                    16 * static_cast<int>(layout.offload);
  const std::array key{
      layout.tp, layout.cp,          layout.ep,         layout.etp,
      flags,     layout.micro_batch, layout.zero_stage, layout.zero_stage >= 2 ? layout.dp : 0};
  auto found = prices_.find(key);
  if (found == prices_.end()) {
    if (prices_.size() == kMostKept) prices_.clear();
    found = prices_.emplace(key, Prices{PricedBlocks(problem_)}).first;
  }
  Prices& prices = found->second;
  if (prices.blocks.update(layout, placements)) {
    prices.kept.clear();
    prices.recomputed.clear();
  }
  return prices;
}

const Chunks& LayoutPricer::chunks_for(const Resolved& resolved) {
  const Layout& layout = resolved.layout;
  const std::array key{layout.pp, layout.vpp, static_cast<int>(layout.schedule)};
  const auto found = chunks_.find(key);
  if (found != chunks_.end() && found->second.split() == resolved.split) return found->second;
  if (chunks_.size() == kMostKept) chunks_.clear();
  return chunks_.insert_or_assign(key, Chunks(problem_, resolved.split, pipeline_of(layout)))
      .first->second;
}

const RecomputeOption& LayoutPricer::recomputation_for(const LayoutChoices& choices) {
  const auto pin = [](const auto& list) {
    return list.empty() ? -1 : static_cast<std::int64_t>(list.front());
  };
  const std::array key{pin(choices.recompute), pin(choices.recompute_layers),
                       pin(choices.recompute_modules), pin(choices.offload)};
  const auto found = recomputations_.find(key);
  if (found != recomputations_.end()) return found->second;
  if (recomputations_.size() == kMostKept) recomputations_.clear();
  return recomputations_.emplace(key, recompute_options(problem_, choices, false).front())
      .first->second;
}

void LayoutPricer::set_layout(const LayoutChoices& choices) {
  current_ = nullptr;
  choices_ = choices;
  resolved_ = first_of_variants(problem_, choices, variants_for(choices));
  const Layout& layout = resolved_.layout;
  const Placements placements = place_groups(problem_.cluster, layout);
  Prices& prices = prices_for(layout, placements);
  step_.set_split(layout, placements, prices.blocks, chunks_for(resolved_));
  current_ = &prices;
}

Figures LayoutPricer::figures(const LayoutChoices& choices) {
  choices_.recompute = choices.recompute;
  choices_.recompute_layers = choices.recompute_layers;
  choices_.recompute_modules = choices.recompute_modules;
  if (current_ == nullptr || resolved_.balanced || choices_ != choices) {
    set_layout(choices);
  } else {
    take_recomputation(recomputation_for(choices), resolved_);
  }
  const Layout& layout = resolved_.layout;
  Prices& prices = *current_;
  const auto [kept, is_new] = prices.kept.try_emplace(recomputed_in(layout));
  if (is_new) kept->second = layer_costs(problem_, layout, prices.blocks, kept->first);
  if (layout.recompute_layers > 0 && prices.recomputed.empty())
    prices.recomputed = recomputed_layer_costs(problem_, layout, prices.blocks);

  step_.set_recomputation(
      {&kept->second, &prices.recomputed, layout.recompute_layers / layout.vpp});
  return figures_of(problem_, step_, step_flops_);
}

}  // namespace autotune
