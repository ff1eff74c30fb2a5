#include "autotune/autotune.h"
#include "model/core/layout_keys.h"
#include "model/ranks/topology.h"
#include "rl/estimate.h"
#include "search/resolve.h"
#include "search/search.h"
#include "serving/estimate.h"
#include "serving/rules.h"
#include "src/api/remedies.h"
#include "src/api/rl_advice.h"
#include "src/api/token_groups.h"
#include "src/api/ways.h"
#include "src/store/problem.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

// Runs `work` on the job's problem, and adds to any error the place where its key was written.
template <class Work>
auto solve(const Job& job, Work work) {
  try {
    if (job.kind() == JobKind::rl) return work(rl_problem_of(job));
    return job.serving ? work(serving_problem_of(job)) : work(problem_of(job));
  } catch (const Error& error) {
    throw located(job, error);
  }
}

bool is_pinned(const Job& job) {
  const LayoutChoices& choices = job.layout;
  bool lists = false;
  for_each_layout_key([&](const LayoutKey& /*key*/, const auto& list) { lists |= list.size() > 1; },
                      choices);
  return !lists && !choices.tp.empty() && !choices.pp.empty() &&
         (job.serving || !choices.micro_batch.empty());
}

using autotune::estimate_choices;

Estimate estimate_choices(const ServingProblem& problem, const LayoutChoices& choices) {
  return estimate_serving(problem, served_layout(problem, choices));
}

// The rules speak of `layout`. What they refuse may have been written under `current`.
Error of_current(const Error& error) {
  constexpr std::string_view kSection = "layout.";
  const auto renamed = [&](std::string text) {
    if (text.starts_with(kSection)) text.replace(0, kSection.size(), "current.");
    return text;
  };
  return {renamed(error.key()), renamed(error.what()), error.kind()};
}

void add_source_notes(const Job& job, Estimate& plan) {
  if (job.source)
    plan.notes.insert(plan.notes.end(), job.source->notes.begin(), job.source->notes.end());
}

// A job may have left its current layout behind, as with --set cluster.gpus.
void add_current(SearchResult& result, const auto& problem, const Job& job) {
  try {
    result.current = job.rl && job.source ? estimate_choices(rl_problem_of(job), job.current)
                                          : estimate_choices(problem, job.current);
  } catch (const Error& error) {
    if (result.plans.empty()) return;
    result.plans.front().notes.push_back(std::string("The current layout is not compared: ") +
                                         of_current(error).what() + '.');
  }
}

}  // namespace

Estimate estimate(const Job& job) {
  return solve(job, [&job](const auto& problem) {
    try {
      Estimate result = estimate_choices(problem, changed(job.current, job.layout));
      add_source_notes(job, result);
      return result;
    } catch (const Error& error) {
      const Error other = of_current(error);
      const bool written = job.origins.contains(other.key()) && !job.origins.contains(error.key());
      throw written ? other : error;
    }
  });
}

SearchResult search(const Job& job, const SearchOptions& options) {
  const Job open = with_open_choices(job);
  return solve(open, [&](const auto& problem) {
    SearchResult result = search_ways(job, options.top, [&](const LayoutChoices& choices) {
      return search_layouts(problem, choices, options);
    });
    if (!result.plans.empty()) add_source_notes(job, result.plans.front());
    if (result.closest) add_source_notes(job, *result.closest);
    if (job.current != LayoutChoices{}) add_current(result, problem, job);
    if (!options.advise || job.serving || !lacks_room(result)) return result;
    if (job.rl) {
      advise_rl(result, open, options);
    } else {
      result.remedies = remedies_for(job, result, options);
    }
    return result;
  });
}

Estimate choose_plan(const Job& job, const SearchOptions& options) {
  if (is_pinned(job)) return estimate(job);
  SearchOptions best = options;
  best.top = 1;
  best.advise = false;
  const SearchResult result = search(job, best);
  return result.closest ? *result.closest : result.plans.at(0);
}

Ranks ranks(const Job& job, const RanksOptions& options) try {
  Problem problem = problem_of(job);
  if (job.rl) problem.cluster.gpus -= job.rl->rollout.gpus;  // the ranks are the trainer's
  const Layout layout = resolve_layout(problem, changed(job.current, job.layout)).layout;
  if (options.tokens.empty() && !options.independent_ep) return list_ranks(problem.cluster, layout);
  return {layout, token_groups(problem.cluster, layout, options)};
} catch (const Error& error) {
  throw located(job, error);
}

}  // namespace autotune
