#include "search/resorts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "model/core/deepspeed_sizes.h"
#include "model/state/offload.h"
#include "model/state/sharder.h"
#include "search/search.h"

namespace autotune {
namespace {

// The share of a safe plan's time that offload must save. It is large, since offload's time rests
// on assumed rates of the host.
constexpr double kOffloadGain = 0.25;

// Those that the framework has, and that go with the job's recomputation.
std::vector<Offload> possible_offloads(const Problem& problem, const LayoutChoices& choices) {
  const std::vector<RecomputeOption> options = recompute_options(problem, choices, true);
  std::vector offloads{Offload::optimizer, Offload::activations, Offload::optimizer_activations,
                       Offload::parameters, Offload::all};
  std::erase_if(offloads, [&](Offload offload) {
    return !offload_refusal(problem, offload).empty() ||
           std::ranges::none_of(options, [&](const RecomputeOption& option) {
             return offload_admits(problem, offload, option.mode);
           });
  });
  return offloads;
}

// Choices that a search turns to when it has no safe plan.
struct Resort {
  std::vector<LayoutChoices> ways;  // of equals, the first wins
  std::string_view if_none_fits;
  std::string_view if_all_are_tight;
};

// For each step down, the choices with DeepSpeed's open sizes lowered.
std::vector<LayoutChoices> lowered_sizes(const Problem& problem, const LayoutChoices& given) {
  std::vector<LayoutChoices> ways;
  if (!sharder_of(problem).facts.has_buckets) return ways;
  for (std::size_t step = 0; step < kDeepSpeedSizes.front().lowered.size(); ++step) {
    LayoutChoices choices = given;
    for (const DeepSpeedSize& size : kDeepSpeedSizes) {
      if ((given.*size.choices).empty() && size.lowered[step] > 0)
        choices.*size.choices = {size.lowered[step]};
    }
    if (choices != given) ways.push_back(std::move(choices));
  }
  return ways;
}

Resort offloaded(const Problem& problem, const LayoutChoices& given) {
  Resort resort{{}, "Nothing fits without offload.", "Every plan without offload is tight."};
  if (!given.offload.empty()) return resort;
  for (const Offload offload : possible_offloads(problem, given))
    resort.ways.emplace_back(given).offload = {offload};
  return resort;
}

// In the order in which they are tried: smaller buffers cost far less time than offload.
std::vector<Resort> resorts_of(const Problem& problem, const LayoutChoices& given) {
  const Resort lowered{lowered_sizes(problem, given),
                       "Nothing fits with DeepSpeed's default buffer sizes.",
                       "Every plan with DeepSpeed's default buffer sizes is tight."};
  const Resort moved = offloaded(problem, given);
  Resort combined{{},
                  "It takes both offload and smaller DeepSpeed buffers to fit.",
                  "Every plan is tight unless it has both offload and smaller DeepSpeed buffers."};
  for (const LayoutChoices& each : moved.ways) {
    for (const LayoutChoices& way : lowered.ways)
      combined.ways.emplace_back(way).offload = each.offload;
  }
  return {lowered, moved, combined};
}

// One search for each way. Each set of sizes is listed with its best way only.
std::vector<Estimate> plans_of(const Resort& resort, const Problem& problem, const Space& plain,
                               const LayoutChoices& given, const SearchOptions& options,
                               const Aim& aim, std::int64_t& layouts) {
  std::deque<Finder> searched;
  std::vector<std::pair<FoundPlan, const LayoutChoices*>> all;
  for (const LayoutChoices& way : resort.ways) {
    Finder& finder = searched.emplace_back(problem, way, given, options);
    if (!finder.plainest().keeps_to_export() && plain.keeps_to_export()) continue;
    const Found found = finder.find_plans(aim);
    for (const FoundPlan& plan : found.plans) all.emplace_back(plan, &way);
    layouts += found.layouts;
  }
  std::ranges::stable_sort(all, {}, [](const auto& each) { return each.first.cost; });
  std::map<std::array<int, 6>, const LayoutChoices*> best;
  std::vector<Estimate> plans;
  for (const auto& [plan, way] : all) {
    const Layout& layout = plan.layout;
    const std::array sizes{layout.tp, layout.cp,  layout.pp,
                           layout.ep, layout.etp, layout.micro_batch};
    if (best.try_emplace(sizes, way).first->second != way) continue;
    if (std::ssize(plans) == options.top) break;
    plans.push_back(plan.estimate());
  }
  return plans;
}

// For a result that has no safe plan. Its tight ones go between the safe and the tight of these.
void add_plans_of(const Resort& resort, SearchResult& result, const Problem& problem,
                  const Space& plain, const LayoutChoices& choices, const SearchOptions& options,
                  const Aim& aim) {
  std::int64_t layouts = 0;
  std::vector<Estimate> plans = plans_of(resort, problem, plain, choices, options, aim, layouts);
  if (plans.empty() || (plans.front().tight && !result.plans.empty())) return;
  for (Estimate& plan : plans) {
    plan.notes.emplace(plan.notes.begin(),
                       result.plans.empty() ? resort.if_none_fits : resort.if_all_are_tight);
  }
  plans.insert(std::ranges::find_if(plans, &Estimate::tight), result.plans.begin(),
               result.plans.end());
  plans.resize(std::min<std::size_t>(plans.size(), options.top));
  result.plans = std::move(plans);
  result.candidates += layouts;
}

}  // namespace

bool may_gain_from_offload(const Estimate& plan) {
  const Layout& layout = plan.layout;
  const TimeByCause& time = plan.time;
  const Seconds needed_s = time.gemm + time.attention + time.elementwise;
  return layout.offload == Offload::none &&
         (layout.recompute == Recompute::full || layout.recompute == Recompute::per_op) &&
         needed_s < (1 - kOffloadGain) * plan.step_s;
}

void add_faster_offloads(SearchResult& result, std::vector<Estimate> plans, int top) {
  const Seconds plain_s = result.plans.at(0).step_s;
  std::erase_if(plans, [plain_s](const Estimate& plan) {
    return plan.tight || plan.step_s > (1 - kOffloadGain) * plain_s;
  });
  for (Estimate& plan : plans) {
    plan.notes.insert(plan.notes.begin(),
                      fmt::format("The best plan without offload takes {:.1f} times as long; "
                                  "offload: none gives that one.",
                                  plain_s / plan.step_s));
  }
  result.plans.insert(result.plans.begin(), plans.begin(), plans.end());
  result.plans.resize(std::min<std::size_t>(result.plans.size(), top));
}

void add_resorts(SearchResult& result, const Finder& finder, const Problem& problem,
                 const LayoutChoices& choices, const SearchOptions& options, const Aim& aim) {
  if (result.candidates == 0) return;
  const Space& plain = finder.plainest();
  if (!leads_safely(result)) {
    for (const Resort& resort : resorts_of(problem, choices)) {
      if (!leads_safely(result))
        add_plans_of(resort, result, problem, plain, choices, options, aim);
    }
    result.needs_offload = choices.offload.empty() && leads_with_offload(result);
  }
  if (!leads_safely(result) || !may_gain_from_offload(result.plans.front())) return;
  add_faster_offloads(result,
                      plans_of(offloaded(problem, choices), problem, plain, choices, options, aim,
                               result.candidates),
                      options.top);
}

}  // namespace autotune
