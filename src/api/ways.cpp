#include "src/api/ways.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <tuple>

#include "autotune/error.h"
#include "model/core/layout_keys.h"
#include "search/resorts.h"
#include "search/search.h"

namespace autotune {
namespace {

int conflicts(const LayoutChoices& way, const LayoutChoices& given) {
  int count = 0;
  const auto compare = [&count](const LayoutKey& /*key*/, const auto& own, const auto& wanted) {
    if (!own.empty() && !wanted.empty() && std::ranges::find_first_of(own, wanted) == own.end())
      ++count;
  };
  for_each_layout_key(compare, way, given);
  return count;
}

// The job's own keys win, in the ways that they change least.
std::vector<LayoutChoices> open_ways(const Job& job) {
  const auto distance = [&job](const LayoutChoices& way) { return conflicts(way, job.layout); };
  const int least = distance(std::ranges::min(job.source->ways, {}, distance));
  std::vector<LayoutChoices> ways;
  for (const LayoutChoices& way : job.source->ways) {
    LayoutChoices open = changed(way, job.layout);
    const auto keep = [](const LayoutKey& key, auto& list, const auto& own) {
      if (list.empty() && (key.name == "recompute_layers" || key.name == "shard_size")) list = own;
    };
    if (job.layout.recompute_modules.empty()) for_each_layout_key(keep, open, way);
    if (distance(way) == least && std::ranges::count(ways, open) == 0)
      ways.push_back(std::move(open));
  }
  return ways;
}

bool has_lists(const LayoutChoices& choices) {
  bool lists = false;
  for_each_layout_key([&](const LayoutKey& /*key*/, const auto& list) { lists |= list.size() > 1; },
                      choices);
  return lists;
}

// The advice is that of the result with the best plan, or with the closest.
SearchResult merged(std::vector<SearchResult> results, const Job& job, int top) {
  std::vector<Estimate> plans;
  std::int64_t candidates = 0;
  for (const SearchResult& result : results) {
    plans.insert(plans.end(), result.plans.begin(), result.plans.end());
    candidates += result.candidates;
  }
  SearchResult whole = std::ranges::min(results, {}, [](const SearchResult& result) {
    return result.plans.empty()
               ? std::tuple(result.closest ? result.closest->required_bytes : INT64_MAX,
                            std::pair(true, 0.0))
               : std::tuple(Bytes{0}, standing_of(result.plans.front()));
  });
  std::ranges::stable_sort(plans, {}, standing_of);
  std::set<std::array<int, 6>> listed;
  whole.plans.clear();
  for (Estimate& plan : plans) {
    const Layout& layout = plan.layout;
    const bool is_new =
        listed.insert({layout.tp, layout.cp, layout.pp, layout.ep, layout.etp, layout.micro_batch})
            .second;
    if ((is_new || has_lists(job.layout)) && std::ssize(whole.plans) < top)
      whole.plans.push_back(std::move(plan));
  }
  whole.candidates = candidates;
  return whole;
}

using Search = std::function<SearchResult(const LayoutChoices&)>;

// Of the ways with offload, or of those without. Keeps the first refusal.
std::vector<SearchResult> results_of(const Job& job, const Search& search, bool offloads,
                                     std::optional<Error>& refusal) {
  std::vector<SearchResult> results;
  for (const LayoutChoices& way : open_ways(job)) {
    if (offloads == (way.offload.empty() || way.offload.front() == Offload::none)) continue;
    try {
      results.push_back(search(way));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      if (!refusal) refusal = error;
    }
  }
  return results;
}

void add_offloads(SearchResult& plain, std::vector<SearchResult> results, const Job& job, int top) {
  if (results.empty()) return;
  SearchResult others = merged(std::move(results), job, top);
  plain.candidates += others.candidates;
  add_faster_offloads(plain, std::move(others.plans), top);
  if (!leads_with_offload(plain)) return;
  plain.faster.reset();  // this advice was about another winner
  plain.suggestions.clear();
}

}  // namespace

Job with_open_choices(Job job) {
  if (!job.rl || !job.source) return job;
  Rl& rl = *job.rl;
  const Rl& own = job.source->rl_choices;
  const auto open = []<class Choice>(Choice& choice, const Choice& of_files) {
    if (choice == of_files) choice = Choice{};
  };
  open(rl.micro_batch_tokens, own.micro_batch_tokens);
  open(rl.trainer_offload, own.trainer_offload);
  open(rl.reference_offload, own.reference_offload);
  open(rl.rollout.tp, own.rollout.tp);
  open(rl.rollout.ep, own.rollout.ep);
  open(rl.rollout.memory_fraction, own.rollout.memory_fraction);
  open(rl.rollout.sleep, own.rollout.sleep);
  return job;
}

// Offload comes second, as in any search.
SearchResult search_ways(const Job& job, int top, const Search& search) {
  if (!job.source || job.source->ways.empty()) return search(job.layout);
  const bool open = !job.rl && job.layout.offload.empty();
  std::optional<Error> refusal;
  std::vector<SearchResult> results = results_of(job, search, false, refusal);
  if (std::ranges::any_of(results, leads_safely)) {
    SearchResult plain = merged(std::move(results), job, top);
    if (open && may_gain_from_offload(plain.plans.front()))
      add_offloads(plain, results_of(job, search, true, refusal), job, top);
    return plain;
  }
  std::ranges::move(results_of(job, search, true, refusal), std::back_inserter(results));
  if (refusal && results.empty()) throw Error(*refusal);
  SearchResult whole = merged(std::move(results), job, top);
  whole.needs_offload = whole.needs_offload || (open && leads_with_offload(whole));
  return whole;
}

}  // namespace autotune
