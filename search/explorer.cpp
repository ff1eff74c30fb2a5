#include "search/explorer.h"

#include <algorithm>
#include <utility>

namespace autotune {
namespace {

constexpr double kRounding = 1e-9;  // a bound and the time that it bounds are summed differently

}  // namespace

Explorer::Explorer(const Space& space, bool prune)
    : space_(space),
      problem_(space.problem()),
      prune_(prune),
      bounds_(problem_),
      step_(problem_),
      prices_(space.variants().size(), Prices{.shard = ShardCost(problem_)}) {}

bool Explorer::beaten(double bound, double cost) const {
  return prune_ && bound * (1 - kRounding) > cost;
}

Explorer::Prices* Explorer::prices_for(std::size_t variant, const Sizes& sizes) {
  Prices& prices = prices_[variant];
  sizes.apply_to(prices.layout, problem_.cluster.gpus);
  if (!space_.apply_variant(variant, prices.layout)) return nullptr;
  prices.placements = place_groups(problem_.cluster, prices.layout);
  if (prices.shard.update(prices.layout, prices.placements)) prices.stale = true;
  return &prices;
}

void Explorer::price_units(Prices& prices) {
  if (!std::exchange(prices.stale, false)) return;
  prices.plain = unit_costs(problem_, prices.layout, prices.shard, 0);
  prices.whole = recomputed_unit_costs(problem_, prices.layout, prices.shard);
  prices.selective.clear();
}

// The costs of the units that the option does not recompute whole.
const UnitCosts& Explorer::costs_under(Prices& prices, std::size_t option) {
  const Modules recomputed = space_.recompute()[option].modules;
  if (recomputed == 0) return prices.plain;
  prices.selective.resize(space_.recompute().size());
  std::optional<UnitCosts>& costs = prices.selective[option];
  if (!costs) costs = unit_costs(problem_, prices.layout, prices.shard, recomputed);
  return *costs;
}

// Every variant counts, since one that is illegal without a pipeline may be legal with one.
Seconds Explorer::least_time(const Slice& slice) {
  const int gpus = problem_.cluster.gpus;
  if (space_.order_is_listed() || gpus % (1LL * slice.tp * slice.cp) != 0) return 0;
  Seconds least = kNever;
  Prices& prices = prices_.front();
  Sizes{slice}.apply_to(prices.layout, gpus);
  for (const Variant& variant : space_.variants()) {
    if (variant.zero_stage != space_.variants().front().zero_stage) continue;
    variant.apply_to(prices.layout, problem_.cluster);
    prices.layout.zero_stage = 0;
    prices.shard.update(prices.layout, place_groups(problem_.cluster, prices.layout));
    if (beaten(bounds_.memory_of_slice(prices.shard), bounds_.room())) continue;
    least = std::min(least, bounds_.time_of_slice(prices.layout, prices.shard));
  }
  prices.stale = true;
  return least;
}

// Endless if the state alone cannot fit.
Seconds Explorer::least_time(const Sizes& sizes) {
  Seconds least = kNever;
  for (std::size_t variant = 0; variant < prices_.size(); ++variant) {
    const Prices* prices = prices_for(variant, sizes);
    if (prices == nullptr) continue;
    const Seconds time = bounds_.time(prices->layout, prices->shard);
    if (time < least && !beaten(bounds_.state(prices->layout, prices->shard), bounds_.room()))
      least = time;
  }
  return least;
}

void Explorer::find_fastest(const std::vector<Sizes>& slice, Leaders& leaders) {
  std::vector<std::pair<Seconds, std::size_t>> order;
  for (std::size_t index = 0; index < slice.size(); ++index) {
    const Seconds least = least_time(slice[index]);
    if (least < kNever) order.emplace_back(least, index);
  }
  std::sort(order.begin(), order.end());
  for (const auto& [least, index] : order) {
    if (beaten(least, leaders.threshold())) break;
    try_sizes(slice[index], leaders);
  }
}

double Explorer::guess_least_memory(const Sizes& sizes) {
  double least = kNever;
  for (std::size_t variant = 0; variant < prices_.size(); ++variant) {
    Prices* prices = prices_for(variant, sizes);
    if (prices == nullptr) continue;
    price_units(*prices);
    Usage largest;
    for (const UnitCost& unit : prices->whole.values) largest.raise_to(unit.pass.backward_peak);
    const double inputs = problem_.model.layers * hidden_state_bytes(problem_, prices->layout);
    least =
        std::min(least, bounds_.state(prices->layout, prices->shard) + largest.total() + inputs);
  }
  return least;
}

// Recomputing more never takes less time or keeps more, so the extremes are asked first.
void Explorer::list_hopeful_options(Prices& prices, const Interleaving& interleaving,
                                    double to_beat) {
  hopeful_.clear();
  const Layout& layout = prices.layout;
  if (beaten(bounds_.time(layout, prices.plain, interleaving.waited_for), to_beat)) return;
  const double layer_state = bounds_.layer_state(layout, prices.shard);
  const auto can_fit = [&](const UnitCosts& costs) {
    return !prune_ || bounds_.layers_can_fit(layout, layer_state, costs);
  };
  if (!can_fit(prices.whole)) return;

  too_slow_.clear();
  for (std::size_t index = 0; index < space_.recompute().size(); ++index) {
    const RecomputeOption& option = space_.recompute()[index];
    const auto within = [&option](Modules set) { return (set & ~option.modules) == 0; };
    if (std::any_of(too_slow_.begin(), too_slow_.end(), within)) continue;
    const UnitCosts& costs = costs_under(prices, index);
    const Seconds least = bounds_.time(layout, costs, interleaving.waited_for);
    if (beaten(least, to_beat)) {
      too_slow_.push_back(option.modules);
    } else if (option.mode == Recompute::full || can_fit(costs)) {
      hopeful_.emplace_back(least, index);
    }
  }
  std::sort(hopeful_.begin(), hopeful_.end());
}

void Explorer::try_split(Prices& prices, const Chunks& chunks, std::size_t variant,
                         std::size_t split, const Leaders& leaders, Winners& winners) {
  const Layout& layout = prices.layout;
  step_.set_split(layout, prices.placements, prices.shard, chunks);
  step_.set_recomputation({&prices.plain, &prices.whole, 0});
  const Seconds least_plain = step_.least_time();
  if (beaten(least_plain, leaders.threshold())) return;
  const Step::Bottleneck bottleneck = step_.bottleneck();

  const bool listed = space_.splits_are_listed();
  for (const auto& [least, index] : hopeful_) {
    const RecomputeOption& option = space_.recompute()[index];
    Candidate& winner = winners[{space_.variants()[variant].group,
                                 listed || space_.vpp_is_listed() ? layout.vpp : 0,
                                 listed ? split : 0, option.group}];
    const auto to_beat = [&] { return std::min(winner.cost, leaders.threshold()); };
    if (beaten(std::max(least, least_plain), to_beat())) continue;
    const UnitCosts& costs = costs_under(prices, index);
    const Seconds extra_s =
        Bounds::extra_work(chunks.on_stage(bottleneck.stage), prices.plain, costs);
    if (beaten(bottleneck.least_s + bottleneck.slope * extra_s, to_beat())) continue;
    try_recomputation(prices, chunks, {layout.vpp, variant, split, index, 0}, bottleneck, leaders,
                      winner);
  }
}

// Each further layer that is recomputed costs time, so the first count that is too slow is the
// last.
void Explorer::try_recomputation(Prices& prices, const Chunks& chunks, Position position,
                                 const Step::Bottleneck& bottleneck, const Leaders& leaders,
                                 Candidate& winner) {
  const Layout& layout = prices.layout;
  const RecomputeOption& option = space_.recompute()[position.option];
  const UnitCosts& costs = costs_under(prices, position.option);
  const bool full = option.mode == Recompute::full;
  if (prune_ && !bounds_.split_can_fit(layout, chunks, step_, full ? prices.whole : costs)) return;
  auto [fewest, most] = option.chunk_layers(layout.vpp, chunks.largest());
  if (prune_ && full)
    fewest =
        std::max(fewest, bounds_.fewest_recomputed(layout, chunks, step_, costs, prices.whole));

  const auto capacity = static_cast<double>(problem_.cluster.gpu.memory);
  for (position.layers = fewest; position.layers <= most; ++position.layers) {
    const double to_beat = std::min(winner.cost, leaders.threshold());
    const Seconds extra_s = Bounds::extra_work(chunks, layout.pp, bottleneck.stage, position.layers,
                                               costs, prices.whole);
    if (beaten(bottleneck.least_s + bottleneck.slope * extra_s, to_beat)) break;
    step_.set_recomputation({&costs, &prices.whole, position.layers});
    const Seconds bound = step_.least_time();
    if (beaten(bound, to_beat)) break;
    const Fit fit = step_.fit(capacity);
    if (fit.required > capacity || beaten(bound / (1 - fit.oom_risk), to_beat)) continue;

    const double cost = step_.time() / (1 - fit.oom_risk);
    if (std::tie(cost, position) >= std::tie(winner.cost, winner.position)) continue;
    winner = {cost, layout, &chunks, position};
    option.apply_to(winner.layout, position.layers);
  }
}

void Explorer::try_sizes(const Sizes& sizes, Leaders& leaders) {
  Winners winners;
  for (std::size_t variant = prices_.size(); variant-- > 0;) {
    Prices* prices = prices_for(variant, sizes);
    if (prices == nullptr ||
        beaten(bounds_.time(prices->layout, prices->shard), leaders.threshold()))
      continue;
    price_units(*prices);
    for (const Interleaving& interleaving : space_.interleavings(sizes.pp)) {
      prices->layout.vpp = interleaving.vpp;
      if (!legal_schedule(problem_, prices->layout, OnRefusal::answer)) continue;
      list_hopeful_options(*prices, interleaving, leaders.threshold());
      for (std::size_t split = 0; split < interleaving.splits.size() && !hopeful_.empty();
           ++split) {
        try_split(*prices, interleaving.splits[split], variant, split, leaders, winners);
      }
    }
  }
  for (auto& [group, winner] : winners) {
    if (winner.chunks != nullptr) leaders.offer(std::move(winner));
  }
}

// Interleaving only adds activations, so the first legal vpp is enough.
void Explorer::find_smallest(const Sizes& sizes, Leaders& leaders) {
  for (std::size_t variant = 0; variant < prices_.size(); ++variant) {
    Prices* prices = prices_for(variant, sizes);
    if (prices == nullptr) continue;
    price_units(*prices);
    Layout& layout = prices->layout;
    const std::vector<Interleaving>& all = space_.interleavings(sizes.pp);
    const auto plainest =
        std::find_if(all.begin(), all.end(), [&](const Interleaving& interleaving) {
          layout.vpp = interleaving.vpp;
          return legal_schedule(problem_, layout, OnRefusal::answer);
        });
    for (std::size_t split = 0; plainest != all.end() && split < plainest->splits.size(); ++split) {
      const Chunks& chunks = plainest->splits[split];
      step_.set_split(layout, prices->placements, prices->shard, chunks);
      for (std::size_t index = space_.recompute().size(); index-- > 0;) {
        const RecomputeOption& option = space_.recompute()[index];
        const int layers = option.chunk_layers(layout.vpp, chunks.largest()).second;
        step_.set_recomputation({&costs_under(*prices, index), &prices->whole, layers});
        const double required = step_.fit(leaders.threshold()).required;
        if (required > leaders.threshold()) continue;
        Candidate candidate{required, layout, &chunks, {layout.vpp, variant, split, index, layers}};
        option.apply_to(candidate.layout, layers);
        leaders.offer(std::move(candidate));
      }
    }
  }
}

}  // namespace autotune
