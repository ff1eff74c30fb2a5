#include "search/finder.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <thread>

#include "model/rules/speedups.h"
#include "model/step/estimate.h"

namespace autotune {
namespace {

constexpr std::size_t kClosestGuesses = 100;
constexpr double kMostSafeCost = 0x1p32;  // far above a step's seconds, and below any tight plan's

// Hands out the indices below `count` in order, to work(thread, index).
template <class Work>
void share_out(std::size_t threads, std::size_t count, Work work) {
  std::atomic<std::size_t> next = 0;
  const auto run = [&](std::size_t thread) {
    for (std::size_t index = next++; index < count; index = next++) work(thread, index);
  };
  std::vector<std::future<void>> others;
  for (std::size_t thread = 1; thread < std::min(threads, count); ++thread) {
    others.push_back(std::async(std::launch::async, run, thread));
  }
  run(0);
  for (std::future<void>& other : others) other.get();
}

std::vector<Explorer> explorers_of(const Space& space, const SearchOptions& options,
                                   Ranking ranking) {
  const unsigned threads =
      options.threads > 0 ? options.threads : std::max(1U, std::thread::hardware_concurrency());
  return {threads, Explorer(space, options, ranking)};
}

Sizes sizes_in(const Layout& layout) {
  return {{layout.tp, layout.cp, layout.micro_batch}, layout.ep, layout.etp, layout.pp};
}

auto tied(const Sizes& sizes) {
  return std::tuple(sizes.slice.tp, sizes.slice.cp, sizes.slice.micro_batch, sizes.ep, sizes.etp,
                    sizes.pp);
}

std::vector<std::size_t> order_of(const std::vector<Slice>& slices,
                                  const std::vector<SliceFloor>& floors, const Layout* hint) {
  std::vector<std::size_t> order(slices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) {
    return hint != nullptr && sizes_in(*hint).slice == slices[index] ? 0 : floors[index].least_s;
  });
  return order;
}

}  // namespace

Estimate FoundPlan::estimate() const {
  return estimate_layout(combination->problem, layout, split);
}

// A floor counts no routed operator but the GEMMs, so it holds for both dispatchers.
const std::vector<SliceFloor>& Finder::floors_of(const Combination& each,
                                                 std::vector<Explorer>& explorers) {
  std::vector<SliceFloor>& floors = trails_[&each].floors;
  if (trails_.contains(each.usual_dispatch)) return trails_.at(each.usual_dispatch).floors;
  const std::vector<Slice>& slices = each.space.value().slices();
  floors.resize(slices.size());
  share_out(explorers.size(), slices.size(), [&](std::size_t thread, std::size_t index) {
    explorers[thread].check_stop();
    floors[index] = explorers[thread].screen().floor_of(slices[index]);
  });
  return floors;
}

// A quick look at all slices comes first, so that the thorough one has good plans to beat.
std::vector<Candidate> Finder::search_space(const Combination& each, const Found& earlier,
                                            const Aim& aim, std::int64_t* layouts) {
  const Space& space = each.space.value();
  const std::vector<Slice>& slices = space.slices();
  std::vector<Explorer> explorers =
      explorers_of(space, options_, aim.advises ? Ranking::safe_only : Ranking::safe_first);
  const auto ceiling = [&](const Sizes& sizes) {
    const auto rival = std::ranges::find(earlier.plans, tied(sizes), [](const FoundPlan& plan) {
      return tied(sizes_in(plan.layout));
    });
    const bool caps = options_.prune && spaces_.lists_sizes_once() && rival != earlier.plans.end();
    return caps ? rival->cost : kNever;
  };
  for (Explorer& explorer : explorers) {
    explorer.cap_by(ceiling);
    explorer.leave_out([&each](const Sizes& sizes) { return each.loses_dispatch(sizes); });
  }

  const std::vector<SliceFloor>& floors = floors_of(each, explorers);
  const std::vector<std::size_t> order = order_of(slices, floors, aim.hint);
  const int top = aim.top;
  const double enough = aim.any_safe ? kMostSafeCost : 0;
  std::atomic<std::int64_t> counted = 0;
  Leaders scouted(top, enough);
  if (aim.advises) scouted.lower_threshold(kMostSafeCost);
  if (options_.prune && std::ssize(earlier.plans) == top)
    scouted.lower_threshold(earlier.plans.back().cost);
  Leaders leaders(top, enough);
  std::vector<Prospects> unfinished(order.size());
  share_out(explorers.size(), order.size(), [&](std::size_t thread, std::size_t place) {
    const std::size_t index = order[place];
    const Seconds least = floors[index].least_s;
    Explorer& explorer = explorers[thread];
    explorer.check_stop();
    if (layouts != nullptr && (aim.count == Aim::Count::all || counted == 0))
      counted += space.count(slices[index]);
    if (least == kNever || explorer.beaten(least, scouted.threshold())) return;
    unfinished[place] = explorer.scout(
        explorer.screen().prospects_of(slices[index], floors[index], scouted.threshold()), scouted,
        leaders);
  });

  if (scouted.threshold() == 0) return scouted.best();
  leaders.lower_threshold(scouted.threshold());
  share_out(explorers.size(), unfinished.size(), [&](std::size_t thread, std::size_t place) {
    explorers[thread].find_fastest(unfinished[place], leaders);
  });
  for (const Explorer& explorer : explorers)
    std::ranges::copy(explorer.tight_prospects(), std::back_inserter(trails_[&each].tight));
  if (layouts != nullptr) *layouts += counted;
  return leaders.best();
}

void Finder::merge(std::vector<Candidate> plans, const Combination& each, int top,
                   Found& found) const {
  std::vector<FoundPlan> all = std::exchange(found.plans, {});
  for (Candidate& plan : plans) {
    record_speedups(plan.layout, each.problem);
    all.push_back({std::move(plan), &each});
  }
  std::ranges::sort(all, {}, [](const FoundPlan& plan) {
    const Layout& layout = plan.layout;
    return std::tie(plan.cost, layout.pp, layout.tp, layout.cp, layout.etp, layout.ep,
                    layout.micro_batch, plan.combination->extras, plan.position);
  });
  std::map<decltype(tied({})), std::vector<std::size_t>> listed;
  for (FoundPlan& plan : all) {
    std::vector<std::size_t>& alike = listed[tied(sizes_in(plan.layout))];
    const auto is_rival = [&](std::size_t at) { return spaces_.are_rivals(found.plans[at], plan); };
    if (std::ssize(found.plans) == top || std::ranges::any_of(alike, is_rival)) continue;
    alike.push_back(found.plans.size());
    found.plans.push_back(std::move(plan));
  }
}

// No speed-up saves memory. So while nothing fits, the plainest space may spare all the others.
Found Finder::find_plans(const Aim& aim) {
  Found found;
  const auto search = [&](const Combination& each) {
    const bool content =
        aim.any_safe && !found.plans.empty() && found.plans.front().cost < kMostSafeCost;
    if (content || trails_.contains(&each)) return;
    std::int64_t* layouts =
        aim.count != Aim::Count::nothing && each.counted ? &found.layouts : nullptr;
    merge(search_space(each, found, aim, layouts), each, aim.top, found);
  };
  trails_.clear();
  const std::vector<const Combination*>& all = spaces_.all();
  const Combination* plainest = std::ranges::min(all, {}, &Combination::extras);
  const bool stands_for_all = std::ranges::count(all, true, &Combination::counted) == 1;
  for (const Combination* each : all) {
    search(*each);
    if (!found.plans.empty() || !stands_for_all) continue;
    search(*plainest);
    if (found.plans.empty()) break;
  }
  return found;
}

// `find_plans` has seen every layout that fits and may be faster than its best. So this always
// prunes: it would only price those a second time.
std::optional<Estimate> Finder::find_tight(Seconds most_s) const {
  Found found;
  for (const Combination* each : spaces_.all()) {
    if (!trails_.contains(each)) continue;
    Prospects prospects = trails_.at(each).tight;
    std::ranges::sort(prospects, {}, &Prospect::least_s);
    Explorer explorer(each->space.value(), {.stop = options_.stop}, Ranking::fastest);
    Leaders fastest(1);
    fastest.lower_threshold(found.plans.empty() ? most_s : found.plans.front().cost);
    explorer.find_fastest(prospects, fastest);
    merge(fastest.best(), *each, 1, found);
  }
  if (found.plans.empty()) return std::nullopt;
  Estimate plan = found.plans.front().estimate();
  return plan.tight ? std::optional(std::move(plan)) : std::nullopt;
}

// Only the sizes with the lowest guesses are worked out. No speed-up saves memory.
std::optional<Estimate> Finder::find_closest() const {
  const Space& space = plainest();
  std::vector<Explorer> explorers = explorers_of(space, options_, Ranking::safe_first);
  Leaders guesses(kClosestGuesses);
  share_out(explorers.size(), space.slices().size(), [&](std::size_t thread, std::size_t index) {
    for (const Sizes& sizes : space.sizes_of(space.slices()[index])) {
      Candidate guess{explorers[thread].guess_least_memory(sizes, guesses.threshold())};
      if (guess.cost > guesses.threshold() || space.count(sizes) == 0) continue;
      sizes.apply_to(guess.layout, space.problem().cluster.gpus);
      guesses.offer(std::move(guess));
    }
  });
  Leaders smallest(1);
  share_out(explorers.size(), guesses.best().size(), [&](std::size_t thread, std::size_t index) {
    explorers[thread].find_smallest(sizes_in(guesses.best()[index].layout), smallest);
  });
  if (smallest.best().empty()) return std::nullopt;
  const Candidate& closest = smallest.best().front();
  return estimate_layout(space.problem(), closest.layout, closest.split);
}

}  // namespace autotune
