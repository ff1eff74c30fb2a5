#include "search/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "autotune/error.h"
#include "model/core/deepspeed_sizes.h"
#include "model/state/offload.h"
#include "model/state/sharder.h"
#include "search/advice.h"
#include "search/finder.h"
#include "search/resolve.h"

namespace autotune {
namespace {

constexpr double kTightGain = 0.01;  // for which a tight plan is offered
constexpr int kMostPlans = 100000;
constexpr int kMostThreads = 1024;

// The search does not see a vision tower's own ranks, which may overflow or set the pace.
void rank_with_tower(std::vector<Estimate>& plans, int top) {
  std::erase_if(plans,
                [](const Estimate& plan) { return plan.required_bytes > plan.capacity_bytes; });
  std::ranges::stable_sort(plans, {}, [](const Estimate& plan) {
    return std::pair{plan.tight, plan.step_s / (1 - plan.oom_risk)};
  });
  if (std::ssize(plans) > top) plans.resize(top);
}

SearchResult rank_found(Finder& finder, Aim aim) {
  constexpr int kBesideTower = 32;
  const int top = aim.top;
  const bool apart = finder.plainest().problem().training.vision_gpus > 0;
  if (apart) aim = {std::max(top, kBesideTower), aim.count};
  const Found found = finder.find_plans(aim);
  SearchResult result{.candidates = found.layouts};
  for (const FoundPlan& plan : found.plans) result.plans.push_back(plan.estimate());
  if (apart) rank_with_tower(result.plans, top);
  return result;
}

void add_closest(SearchResult& result, const Finder& finder) {
  if (result.plans.empty() && result.candidates > 0) result.closest = finder.find_closest();
}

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

// In the order in which they are tried: smaller buffers cost far less time than offload.
std::vector<Resort> resorts_of(const Problem& problem, const LayoutChoices& given) {
  const std::vector<LayoutChoices> lowered = lowered_sizes(problem, given);
  std::vector<Resort> resorts{{lowered, "Nothing fits with DeepSpeed's default buffer sizes.",
                               "Every plan with DeepSpeed's default buffer sizes is tight."}};
  if (!given.offload.empty()) return resorts;
  Resort offloaded{{}, "Nothing fits without offload.", "Every plan without offload is tight."};
  Resort combined{{},
                  "It takes both offload and smaller DeepSpeed buffers to fit.",
                  "Every plan is tight unless it has both offload and smaller DeepSpeed buffers."};
  for (const Offload offload : possible_offloads(problem, given)) {
    offloaded.ways.emplace_back(given).offload = {offload};
    for (const LayoutChoices& way : lowered) combined.ways.emplace_back(way).offload = {offload};
  }
  resorts.push_back(std::move(offloaded));
  resorts.push_back(std::move(combined));
  return resorts;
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

void add_resorts(SearchResult& result, const Finder& finder, const Problem& problem,
                 const LayoutChoices& choices, const SearchOptions& options, const Aim& aim) {
  if (result.candidates == 0 || leads_safely(result)) return;
  for (const Resort& resort : resorts_of(problem, choices)) {
    if (!leads_safely(result))
      add_plans_of(resort, result, problem, finder.plainest(), choices, options, aim);
  }
}

[[noreturn]] void refuse_all(const Problem& problem, const LayoutChoices& choices,
                             const std::vector<Suggestion>& suggestions) {
  std::string key;
  std::string message = "no layout is legal";
  try {
    first_layout(problem, choices);
  } catch (const Error& error) {
    key = error.key();
    message += fmt::format("; in the simplest, {}", error.what());
  }
  for (const Suggestion& suggestion : suggestions) {
    message += fmt::format(". {} = {} has a plan that fits", suggestion.key, suggestion.value);
  }
  throw Error(key, message, ErrorKind::illegal_layout);
}

}  // namespace

bool leads_safely(const SearchResult& result) {
  return !result.plans.empty() && !result.plans.front().tight;
}

void check_options(const SearchOptions& options) {
  if (options.top < 1 || options.top > kMostPlans) {
    throw Error("", fmt::format("top = {} must be from 1 to {}", options.top, kMostPlans));
  }
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw Error("", fmt::format("threads = {} must be from 0 (every core) to {}", options.threads,
                                kMostThreads));
  }
}

SearchResult rank_layouts(const Problem& problem, const LayoutChoices& choices,
                          const SearchOptions& options, bool whole_answer) {
  check_options(options);
  Finder finder(problem, choices, choices, options);
  SearchResult result =
      rank_found(finder, {options.top, whole_answer ? Aim::Count::all : Aim::Count::nothing});
  add_closest(result, finder);
  return result;
}

std::optional<Estimate> best_safe_plan(const Problem& problem, const LayoutChoices& choices,
                                       const SearchOptions& options) {
  Finder finder(problem, choices, choices, options);
  SearchResult result = rank_found(finder, {.advises = true});
  return leads_safely(result) ? std::optional(std::move(result.plans.front())) : std::nullopt;
}

bool has_safe_layout(const Problem& problem, const LayoutChoices& choices,
                     const SearchOptions& options) {
  Finder finder(problem, choices, choices, options);
  return leads_safely(rank_found(finder, {.any_safe = true, .advises = true}));
}

SearchResult plans_alone(const Problem& problem, const LayoutChoices& choices,
                         const SearchOptions& options, const Layout* hint) {
  check_options(options);
  Finder finder(problem, choices, choices, options);
  const Aim aim{.top = options.top, .count = Aim::Count::to_one, .hint = hint};
  SearchResult result = rank_found(finder, aim);
  if (result.candidates == 0) refuse_all(problem, choices, {});
  add_resorts(result, finder, problem, choices, options, aim);
  return {.plans = std::move(result.plans)};
}

SearchResult search_layouts(const Problem& problem, const LayoutChoices& choices,
                            const SearchOptions& options) {
  check_options(options);
  Finder finder(problem, choices, choices, options);
  const Aim aim{options.top, Aim::Count::all};
  SearchResult result = rank_found(finder, aim);
  const bool none_fits = result.plans.empty();
  add_resorts(result, finder, problem, choices, options, aim);
  // The advice asks whether there is a closest layout, also where a resort has found plans.
  if (none_fits && result.candidates > 0 && (options.advise || result.plans.empty()))
    result.closest = finder.find_closest();
  if (options.advise && leads_safely(result))
    result.faster = finder.find_tight((1 - kTightGain) * result.plans.front().step_s);
  if (options.advise) result.suggestions = suggest(problem, choices, options, result);
  if (!result.plans.empty()) result.closest.reset();
  if (result.candidates == 0) refuse_all(problem, choices, result.suggestions);
  return result;
}

}  // namespace autotune
