#include "search/explorer.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "autotune/error.h"
#include "model/state/offload.h"

namespace autotune {
namespace {

constexpr std::int64_t kScoutedChunks = 2000;
constexpr std::int64_t kEveryChunk = std::numeric_limits<std::int64_t>::max();
constexpr unsigned kDroppedBits = 29;       // of a cost's 53
constexpr double kAfterSafePlans = 0x1p64;  // more than the ratio of any two steps

// Traffic can hide all recomputation, and a sum's last digits must not then ask for some. Rounding
// up keeps every bound below the cost.
double rounded_up(double cost) {
  constexpr std::uint64_t kDropped = (std::uint64_t{1} << kDroppedBits) - 1;
  return std::bit_cast<double>((std::bit_cast<std::uint64_t>(cost) + kDropped) & ~kDropped);
}

bool may_offload(const Space& space) {
  return std::ranges::any_of(space.variants(), [](const Variant& each) {
    return offloads_optimizer(each.values.offload);
  });
}

// Those that recompute the most modules of their mode.
std::vector<std::size_t> thorough_options(const std::vector<RecomputeOption>& options) {
  std::vector<std::size_t> thorough;
  for (std::size_t index = 0; index < options.size(); ++index) {
    const auto has_more = [&own = options[index]](const RecomputeOption& other) {
      return other.mode == own.mode && other.modules != own.modules &&
             (own.modules & ~other.modules) == 0;
    };
    if (std::ranges::none_of(options, has_more)) thorough.push_back(index);
  }
  return thorough;
}

}  // namespace

Explorer::Explorer(const Space& space, const SearchOptions& options, Ranking ranking)
    : space_(space),
      problem_(space.problem()),
      ranking_(ranking),
      prune_(options.prune),
      stop_(options.stop),
      bounds_(problem_),
      room_(problem_, may_offload(space), ranking == Ranking::safe_only),
      any_room_(problem_, may_offload(space), false),
      screen_(space, room_, prune_),
      step_(problem_),
      prices_(space.variants().size(), Prices{.blocks = PricedBlocks(problem_)}),
      thorough_(thorough_options(space.recompute())),
      balancer_(problem_),
      unloader_(problem_) {
  for (const RecomputeOption& option : space.recompute()) {
    all_modules_ |= option.modules & ~kPerOp;
    recomputes_layers_ |= option.mode == Recompute::full || option.mode == Recompute::per_op;
  }
}

bool Explorer::beaten(double bound, double cost) const { return prune_ && exceeds(bound, cost); }

// A plan's cost is its time times this, which is never below 1.
double Explorer::risk_weight(double oom_risk) const {
  if (ranking_ == Ranking::fastest) return 1;
  return (oom_risk > kSafeRisk ? kAfterSafePlans : 1) / (1 - oom_risk);
}

const std::vector<std::size_t>& Explorer::variants_at(const Slice& slice) {
  if (std::exchange(slice_, slice) != slice) variants_ = space_.variants_at(slice);
  return variants_;
}

Explorer::Prices* Explorer::prices_for(std::size_t variant, const Sizes& sizes) {
  Prices& prices = prices_[variant];
  sizes.apply_to(prices.layout, problem_.cluster.gpus);
  if (!space_.apply_variant(variant, prices.layout)) return nullptr;
  prices.placements = place_groups(problem_.cluster, prices.layout);
  if (prices.blocks.update(prices.layout, prices.placements)) {
    prices.plain.clear();
    prices.whole.clear();
    prices.selective.clear();
  }
  prices.stages.reset(problem_, prices.layout, prices.placements, prices.blocks);
  return &prices;
}

void Explorer::price_layers(Prices& prices) {
  if (prices.plain.empty()) prices.plain = layer_costs(problem_, prices.layout, prices.blocks, 0);
}

void Explorer::price_recomputed_layers(Prices& prices) {
  if (prices.whole.empty())
    prices.whole = recomputed_layer_costs(problem_, prices.layout, prices.blocks);
}

// The costs of the layers that the option does not recompute whole.
const LayerCosts& Explorer::costs_under(Prices& prices, std::size_t option) {
  const Modules recomputed = space_.recompute()[option].modules;
  if (recomputed == 0) return prices.plain;
  prices.selective.resize(space_.recompute().size());
  std::optional<LayerCosts>& costs = prices.selective[option];
  if (!costs) costs = layer_costs(problem_, prices.layout, prices.blocks, recomputed);
  return *costs;
}

void Explorer::check_stop() const { throw_if_stopped(stop_); }

std::vector<Prospect> Explorer::scout(const std::vector<Prospect>& prospects, Leaders& scouted,
                                      Leaders& leaders) {
  std::vector<Prospect> unfinished;
  for (const Prospect& prospect : prospects) {
    if (beaten(prospect.least_s, scouted.threshold())) break;
    if (try_sizes(prospect, scouted, prune_ ? kScoutedChunks : kEveryChunk)) {
      offer_winners(leaders);
    } else {
      unfinished.emplace_back(prospect).most = to_beat(scouted);
    }
    offer_winners(scouted);
  }
  return unfinished;
}

void Explorer::find_fastest(const std::vector<Prospect>& prospects, Leaders& leaders) {
  for (const Prospect& prospect : prospects) {
    if (beaten(prospect.least_s, leaders.threshold())) break;
    try_sizes(prospect, leaders, kEveryChunk);
    offer_winners(leaders);
  }
}

double Explorer::guess_least_memory(const Sizes& sizes, double most) {
  check_stop();
  double least = kNever;
  const std::vector<std::size_t>& variants = variants_at(sizes.slice);
  if (!screen_.experts_fit_in(most, sizes, variants)) return least;
  for (const std::size_t variant : variants) {
    Layout& layout = prices_[variant].layout;
    sizes.apply_to(layout, problem_.cluster.gpus);
    if (!space_.apply_variant(variant, layout)) continue;
    const double inputs = problem_.model.layers * hidden_state_bytes(problem_, layout);
    if (inputs > most) continue;
    Prices& prices = *prices_for(variant, sizes);
    const double state = room_.state(layout, prices.blocks);
    if (state + inputs > most) continue;
    price_recomputed_layers(prices);
    Usage largest;
    for (const LayerCost& kind : prices.whole) largest.raise_to(kind.pass.backward_peak);
    least = std::min(least, state + largest.total() + inputs);
  }
  return least;
}

Explorer::Prices& Explorer::prices_of(const Branch& branch) {
  Prices& prices = prices_[branch.variant];
  branch.interleaving->apply_to(prices.layout);
  return prices;
}

// No layout of the sizes in hand that costs more is listed.
double Explorer::to_beat(const Leaders& leaders) const {
  if (!space_.one_group() || winners_.empty()) return leaders.threshold();
  return std::min(leaders.threshold(), winners_.begin()->second.cost);
}

bool Explorer::layers_can_fit(const Prices& prices, const LayerCosts& costs) const {
  return !prune_ || room_.holds_layers(prices.layout, prices.needs, costs);
}

bool Explorer::modules_can_fit(const Prices& prices, Modules recomputed) const {
  return !prune_ || room_.holds_layers(prices.layout, prices.needs, prices.blocks, recomputed);
}

// Asked before the option is priced.
bool Explorer::may_fit(const Branch& branch, std::size_t index) const {
  const RecomputeOption& option = space_.recompute()[index];
  if (option.mode != Recompute::selective) return true;
  const Prices& prices = prices_[branch.variant];
  const bool priced = !prices.selective.empty() && prices.selective[index];
  return branch.modules_suffice && (priced || modules_can_fit(prices, option.modules));
}

// Recomputing more never takes less time, so a set that is too slow rules out those that hold it.
bool Explorer::has_hopeful_options(Branch& branch, double to_beat) {
  if (branch.hopeful) return !branch.hopeful->empty();
  auto& hopeful = branch.hopeful.emplace();
  Prices& prices = prices_of(branch);
  const Layout& layout = prices.layout;

  too_slow_.clear();
  for (std::size_t index = 0; index < space_.recompute().size(); ++index) {
    const RecomputeOption& option = space_.recompute()[index];
    if (!offload_admits(problem_, layout.offload, option.mode)) continue;
    const auto within = [&option](Modules set) { return (set & ~option.modules) == 0; };
    if (std::any_of(too_slow_.begin(), too_slow_.end(), within)) continue;
    if (!may_fit(branch, index)) continue;
    const LayerCosts& costs = costs_under(prices, index);
    const Seconds least = branch.overhead_s + bounds_.time(layout, costs, branch.waited_for);
    if (beaten(least, to_beat)) {
      too_slow_.push_back(option.modules);
    } else if (option.mode == Recompute::full || layers_can_fit(prices, costs)) {
      hopeful.emplace_back(least, index);
    }
  }
  std::sort(hopeful.begin(), hopeful.end());
  return !hopeful.empty();
}

// Under any split.
bool Explorer::some_option_can_win(const Branch& branch, double to_beat) {
  Prices& prices = prices_of(branch);
  const std::vector<RecomputeOption>& options = space_.recompute();
  if (std::ranges::count(options, Recompute::full, &RecomputeOption::mode) > 0) return true;
  for (std::size_t index = 0; index < options.size(); ++index) {
    if (!may_fit(branch, index)) continue;
    const LayerCosts& costs = costs_under(prices, index);
    if (!beaten(branch.overhead_s + bounds_.time(prices.layout, costs), to_beat) &&
        layers_can_fit(prices, costs))
      return true;
  }
  return false;
}

void Explorer::try_split(Branch& branch, const Chunks& chunks, std::size_t split,
                         const Leaders& leaders) {
  check_stop();
  Prices& prices = prices_of(branch);
  const Layout& layout = prices.layout;
  const std::size_t variant = branch.variant;
  effort_ -= chunks.split().chunks();
  step_.set_split(prices.stages, chunks);
  Seconds least_plain = 0;
  Step::Bottleneck bottleneck;
  if (prune_) {
    if (recomputes_layers_ && !room_.holds_split(chunks, step_, prices.whole)) return;
    step_.set_recomputation({&prices.plain, &prices.whole, 0});
    least_plain = step_.least_time();
    if (beaten(least_plain, to_beat(leaders))) return;
    bottleneck = step_.bottleneck();
  }

  const bool listed = space_.splits_are_listed();
  for (const auto& [least, index] : *branch.hopeful) {
    const RecomputeOption& option = space_.recompute()[index];
    Candidate& winner = winners_[{
        space_.variants()[variant].group, listed || space_.vpp_is_listed() ? layout.vpp : 0,
        listed ? split : 0, option.group,
        space_.schedule_is_listed() ? layout.schedule : PipelineSchedule{}}];
    const double limit = std::min(winner.cost, leaders.threshold());
    if (beaten(std::max(least, least_plain), limit)) continue;
    const LayerCosts& costs = costs_under(prices, index);
    const Seconds extra_s =
        prune_ ? Bounds::extra_work(chunks.on_stage(bottleneck.stage), prices.plain, costs) : 0;
    if (beaten(bottleneck.least_s + bottleneck.slope * extra_s, limit)) continue;
    try_recomputation(prices, chunks, {{layout.schedule, layout.vpp}, variant, split, index, 0},
                      bottleneck, leaders, winner);
  }
}

// The fewest and the most of each chunk that the option recomputes, under the split in hand.
std::pair<int, int> Explorer::layers_that_may_fit(Prices& prices, const Chunks& chunks,
                                                  std::size_t index) {
  const RecomputeOption& option = space_.recompute()[index];
  const auto [fewest, most] = option.chunk_layers(prices.layout.vpp, chunks.largest());
  if (!prune_) return {fewest, most};
  const LayerCosts& costs = costs_under(prices, index);
  const bool full = option.mode == Recompute::full;
  if (!room_.holds_split(chunks, step_, full ? prices.whole : costs)) return {most + 1, most};
  return {std::max(fewest, full ? room_.fewest_recomputed(chunks, step_, costs, prices.whole) : 0),
          most};
}

// Each further layer that is recomputed costs time, so the first count that is too slow is the
// last.
void Explorer::try_recomputation(Prices& prices, const Chunks& chunks, Position position,
                                 const Step::Bottleneck& bottleneck, const Leaders& leaders,
                                 Candidate& winner) {
  const Layout& layout = prices.layout;
  const RecomputeOption& option = space_.recompute()[position.option];
  const LayerCosts& costs = costs_under(prices, position.option);
  const bool full = option.mode == Recompute::full;
  const auto [fewest, most] = layers_that_may_fit(prices, chunks, position.option);

  const auto capacity = static_cast<double>(problem_.cluster.gpu.memory);
  for (position.layers = fewest; position.layers <= most; ++position.layers) {
    const double to_beat = std::min(winner.cost, leaders.threshold());
    const Seconds extra_s = prune_ && full
                                ? Bounds::extra_work(chunks, step_.pipeline(), bottleneck.stage,
                                                     position.layers, costs, prices.whole)
                                : 0;
    if (beaten(bottleneck.least_s + bottleneck.slope * extra_s, to_beat)) break;
    step_.set_recomputation({&costs, &prices.whole, position.layers});
    const Seconds bound = prune_ ? step_.least_time() : 0;
    if (beaten(bound, to_beat)) break;
    const Fit fit = step_.fit(capacity);
    if (fit.required > capacity) continue;
    const double risk = oom_risk(fit.headroom);
    const bool wanted = !beaten(bound * risk_weight(risk), to_beat) && step_.fits_host();
    const Seconds step_s = wanted ? step_.time(fit) : bound;
    if (risk > kSafeRisk) least_tight_s_ = std::min(least_tight_s_, step_s);
    if (!wanted) continue;

    const double cost = rounded_up(step_s * risk_weight(risk));
    if (std::tie(cost, position) >= std::tie(winner.cost, winner.position)) continue;
    winner = {cost, layout, chunks.split(), position};
    option.apply_to(winner.layout, position.layers);
  }
}

// Each bound is asked before the work that the next one needs.
void Explorer::add_branches(std::size_t variant, Prices& prices, double to_beat,
                            std::vector<Branch>& branches) {
  Layout& layout = prices.layout;
  const Seconds work_s = bounds_.time(layout, prices.blocks);
  bool measured = false;
  std::optional<StepEnd> end;
  for (const Interleaving& interleaving : space_.interleavings(layout.pp)) {
    interleaving.apply_to(layout);
    if (beaten(work_s * bounds_.stretch(layout), to_beat) ||
        !legal_schedule(problem_, layout, OnRefusal::answer))
      continue;
    if (!std::exchange(measured, true)) {
      if (prune_ && !room_.holds_state(layout, prices.blocks)) return;
      prices.needs = room_.needs(layout, prices.blocks);
    }
    const bool modules_suffice = modules_can_fit(prices, all_modules_);
    if (!modules_suffice && !recomputes_layers_) continue;
    price_layers(prices);
    const Seconds least_s =
        std::max(bounds_.time(layout, prices.plain), bounds_.time_of_fullest(layout, prices.plain));
    if (beaten(least_s, to_beat)) continue;
    if (!end) end = bounds_.mean_end(layout, prices.placements, prices.blocks);
    const auto [overhead_s, until_reduced_s] = bounds_.overhead(prices.stages, prices.plain, *end);
    const Seconds whole_s = std::max(least_s, until_reduced_s) + overhead_s;
    if (beaten(whole_s, to_beat)) continue;
    if (recomputes_layers_) price_recomputed_layers(prices);
    if (!recomputes_layers_ || layers_can_fit(prices, prices.whole))
      branches.push_back(
          {variant, &interleaving, interleaving.waited_for, modules_suffice, overhead_s, whole_s});
  }
}

std::vector<Explorer::Branch> Explorer::branches_of(const Sizes& sizes, const Leaders& leaders) {
  std::vector<Branch> branches;
  const std::vector<std::size_t>& variants = variants_at(sizes.slice);
  for (std::size_t at = variants.size(); at-- > 0;) {
    if (Prices* prices = prices_for(variants[at], sizes))
      add_branches(variants[at], *prices, leaders.threshold(), branches);
  }
  return branches;
}

// The most promising first, so that few of the others need a walk.
void Explorer::try_splits_by_count(std::vector<Branch>& branches, const Leaders& leaders) {
  std::vector<std::tuple<Seconds, std::size_t, std::size_t>> order;
  for (std::size_t index = 0; index < branches.size(); ++index) {
    const Interleaving& interleaving = *branches[index].interleaving;
    const Prices& prices = prices_of(branches[index]);
    const Seconds overhead_s = branches[index].overhead_s;
    if (beaten(overhead_s + bounds_.time(prices.layout, prices.plain, interleaving.waited_for),
               leaders.threshold()))
      continue;
    for (std::size_t split = 0; split < interleaving.splits.size(); ++split) {
      const Seconds least =
          overhead_s + bounds_.time(prices.layout, prices.plain, interleaving.splits[split]);
      if (!beaten(least, leaders.threshold())) order.emplace_back(least, index, split);
    }
  }
  std::sort(order.begin(), order.end());
  for (const auto& [least, index, split] : order) {
    if (effort_ <= 0 || beaten(least, to_beat(leaders))) break;
    Branch& branch = branches[index];
    if (beaten(branch.least_s, to_beat(leaders)) || !has_hopeful_options(branch, to_beat(leaders)))
      continue;
    try_split(branch, branch.interleaving->splits[split], split, leaders);
  }
}

// Recomputed layers cost more and the head does not, which shifts the balance.
const LayerCosts& Explorer::likely_costs(const Prices& prices) const {
  const std::vector<RecomputeOption>& options = space_.recompute();
  const auto full = std::ranges::count(options, Recompute::full, &RecomputeOption::mode);
  const bool recomputes =
      full == std::ssize(options) ||
      (full > 0 && !any_room_.holds_layers(prices.layout, prices.needs, prices.plain));
  return recomputes ? prices.whole : prices.plain;
}

void Explorer::try_splits_by_cost(std::vector<Branch>& branches, const Leaders& leaders) {
  const LayerCosts* balanced_for = nullptr;
  for (Branch& branch : branches) {
    const Prices& prices = prices_of(branch);
    const Layout& layout = prices.layout;
    if (effort_ <= 0 || beaten(branch.least_s, to_beat(leaders))) continue;
    if (!some_option_can_win(branch, to_beat(leaders))) continue;
    effort_ -= 1LL * layout.pp * layout.vpp;
    const LayerCosts& costs = likely_costs(prices);
    if (std::exchange(balanced_for, &costs) != &costs)
      balancer_.set_costs(layout, prices.placements, prices.blocks, costs);
    const Pipeline pipeline = pipeline_of(problem_, layout);
    const bool climbs =
        ranking_ != Ranking::safe_only || layout.schedule == PipelineSchedule::one_f_one_b;
    const std::vector<Chunks>& by_count = branch.interleaving->splits;
    std::vector<Chunks> by_cost;
    const Chunks* level = nullptr;  // the first that the balancer gives
    std::vector<Split> splits = balancer_.splits(pipeline, climbs);
    by_cost.reserve(splits.size());
    std::size_t index = by_count.size();
    for (Split& split : splits) {
      const auto tried = std::ranges::find(by_count, split, &Chunks::split);
      const bool is_new = tried == by_count.end();
      const Chunks& chunks =
          is_new ? by_cost.emplace_back(problem_, std::move(split), pipeline) : *tried;
      if (level == nullptr) level = &chunks;
      if (is_new) try_new_split(branch, chunks, index, leaders);
      ++index;
    }
    try_splits_by_room(branch, *level, index, leaders);
  }
}

void Explorer::try_new_split(Branch& branch, const Chunks& chunks, std::size_t split,
                             const Leaders& leaders) {
  const Prices& prices = prices_of(branch);
  if (!space_.admits(chunks.split()) ||
      beaten(branch.overhead_s + bounds_.time(prices.layout, prices.plain, chunks),
             to_beat(leaders)))
    return;
  const std::vector<double> waits = layers_waited_for(chunks, pipeline_of(problem_, prices.layout));
  branch.waited_for = waits;
  branch.hopeful.reset();
  if (has_hopeful_options(branch, to_beat(leaders))) try_split(branch, chunks, split, leaders);
}

// Each option gets a split of its own, so that ruling out one option changes no other's.
void Explorer::try_splits_by_room(Branch& branch, const Chunks& start, std::size_t split,
                                  const Leaders& leaders) {
  Prices& prices = prices_of(branch);
  const Layout& layout = prices.layout;
  unloader_.set_start(any_room_, prices.stages, prices.needs, start);
  for (const std::size_t index : thorough_) {
    const RecomputeOption& option = space_.recompute()[index];
    if (!offload_admits(problem_, layout.offload, option.mode) || !may_fit(branch, index)) continue;
    const LayerCosts& costs = costs_under(prices, index);
    const Seconds least = branch.overhead_s + bounds_.time(layout, costs);
    if (beaten(least, to_beat(leaders))) continue;
    const std::optional<Chunks> chunks = unloader_.unload(option, costs, prices.whole);
    if (!chunks || !space_.admits(chunks->split())) continue;
    branch.hopeful = {{least, index}};
    try_split(branch, *chunks, split, leaders);
  }
}

// Returns whether the effort was enough.
bool Explorer::try_sizes(const Prospect& prospect, const Leaders& shared, std::int64_t effort) {
  check_stop();
  winners_.clear();
  const Sizes& sizes = prospect.sizes;
  Leaders leaders(1);
  leaders.lower_threshold(
      std::min({shared.threshold(), prospect.most, ceiling_ ? ceiling_(sizes) : kNever}));
  if (beaten(prospect.least_s, leaders.threshold())) return true;
  least_tight_s_ = kNever;
  effort_ = effort;
  std::vector<Branch> branches = branches_of(sizes, leaders);
  if (branches.empty() || (unwanted_ && unwanted_(sizes))) return true;
  try_splits_by_count(branches, leaders);
  const bool content = std::ranges::any_of(
      winners_, [&shared](const auto& winner) { return winner.second.cost < shared.enough(); });
  if (sizes.pp > 1 && !space_.splits_are_listed() && !content)
    try_splits_by_cost(branches, leaders);
  if (least_tight_s_ < kNever) tight_.push_back({least_tight_s_, sizes});
  return effort_ > 0;
}

void Explorer::offer_winners(Leaders& leaders) const {
  for (const auto& [group, winner] : winners_) {
    if (winner.cost <= leaders.threshold() && winner.cost < kNever) leaders.offer(winner);
  }
}

// Interleaving only adds activations, so the first legal vpp is enough.
void Explorer::find_smallest(const Sizes& sizes, Leaders& leaders) {
  for (const std::size_t variant : variants_at(sizes.slice)) {
    Prices* prices = prices_for(variant, sizes);
    if (prices == nullptr) continue;
    price_layers(*prices);
    price_recomputed_layers(*prices);
    Layout& layout = prices->layout;
    const std::vector<Interleaving>& all = space_.interleavings(sizes.pp);
    const auto plainest =
        std::find_if(all.begin(), all.end(), [&](const Interleaving& interleaving) {
          interleaving.apply_to(layout);
          return legal_schedule(problem_, layout, OnRefusal::answer);
        });
    for (std::size_t split = 0; plainest != all.end() && split < plainest->splits.size(); ++split) {
      const Chunks& chunks = plainest->splits[split];
      step_.set_split(prices->stages, chunks);
      for (std::size_t index = space_.recompute().size(); index-- > 0;) {
        const RecomputeOption& option = space_.recompute()[index];
        if (!offload_admits(problem_, layout.offload, option.mode)) continue;
        const int layers = option.chunk_layers(layout.vpp, chunks.largest()).second;
        step_.set_recomputation({&costs_under(*prices, index), &prices->whole, layers});
        const double required = step_.fit(leaders.threshold()).required;
        if (required > leaders.threshold()) continue;
        Candidate candidate{required,
                            layout,
                            chunks.split(),
                            {{layout.schedule, layout.vpp}, variant, split, index, layers}};
        option.apply_to(candidate.layout, layers);
        leaders.offer(std::move(candidate));
      }
    }
  }
}

}  // namespace autotune
