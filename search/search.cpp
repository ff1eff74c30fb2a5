#include "search/search.h"

#include <fmt/format.h>

#include <future>
#include <thread>

#include "autotune/error.h"
#include "model/estimate.h"
#include "search/advice.h"
#include "search/explorer.h"
#include "search/resolve.h"

namespace autotune {
namespace {

constexpr std::size_t kClosestFamilies = 100;  // tried for the layout that needs the least memory
constexpr int kMostPlans = 100000;
constexpr int kMostThreads = 1024;

// Hands out the indices below `count` in order, until work(thread, index) returns false.
template <class Work>
void share_out(std::size_t threads, std::size_t count, Work work) {
  std::atomic<std::size_t> next = 0;
  const auto run = [&](std::size_t thread) {
    for (std::size_t index = next++; index < count; index = next++) {
      if (!work(thread, index)) break;
    }
  };
  std::vector<std::future<void>> others;
  for (std::size_t thread = 1; thread < std::min(threads, count); ++thread) {
    others.push_back(std::async(std::launch::async, run, thread));
  }
  run(0);
  for (std::future<void>& other : others) other.get();
}

std::vector<Family> survey(const Space& space, std::vector<Explorer>& explorers) {
  std::vector<std::vector<Family>> by_slice(space.slices().size());
  share_out(explorers.size(), by_slice.size(), [&](std::size_t thread, std::size_t index) {
    space.for_each_sizes(space.slices()[index], [&](const Sizes& sizes) {
      const Family family = explorers[thread].survey(sizes);
      if (family.layouts > 0) by_slice[index].push_back(family);
    });
    return true;
  });
  std::vector<Family> families;
  std::size_t count = 0;
  for (const std::vector<Family>& some : by_slice) count += some.size();
  families.reserve(count);
  for (std::vector<Family>& some : by_slice) {
    const std::vector<Family> taken = std::move(some);
    families.insert(families.end(), taken.begin(), taken.end());
  }
  return families;
}

void sort_by(std::vector<Family>& families, double Family::*bound) {
  std::stable_sort(families.begin(), families.end(),
                   [bound](const Family& a, const Family& b) { return a.*bound < b.*bound; });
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
  throw Error(key, message);
}

}  // namespace

// Families are explored from the most promising on, until none left can enter the top.
SearchResult rank_layouts(const Problem& problem, const LayoutChoices& choices,
                          const SearchOptions& options, bool find_closest) {
  check_options(options);
  const Space space(problem, choices);
  const unsigned threads =
      options.threads > 0 ? options.threads : std::max(1U, std::thread::hardware_concurrency());
  std::vector<Explorer> explorers(threads, Explorer(space, options.prune));
  std::vector<Family> families = survey(space, explorers);

  SearchResult result;
  for (const Family& family : families) result.candidates += family.layouts;
  const double room = Bounds(problem).room();
  sort_by(families, &Family::least_time);
  Leaders leaders(options.top);
  share_out(threads, families.size(), [&](std::size_t thread, std::size_t index) {
    const Family& family = families[index];
    if (options.prune && family.least_time > leaders.threshold()) return false;
    if (!options.prune || family.least_state <= room)
      explorers[thread].find_fastest(family.sizes, leaders);
    return true;
  });
  for (const Candidate& plan : leaders.best()) {
    result.plans.push_back(estimate_layout(problem, plan.layout, plan.chunks->split()));
  }
  if (!result.plans.empty() || families.empty() || !find_closest) return result;

  share_out(threads, families.size(), [&](std::size_t thread, std::size_t index) {
    families[index].least_state = explorers[thread].guess_least_memory(families[index].sizes);
    return true;
  });
  sort_by(families, &Family::least_state);
  Leaders smallest(1);
  share_out(threads, std::min(families.size(), kClosestFamilies),
            [&](std::size_t thread, std::size_t index) {
              explorers[thread].find_smallest(families[index].sizes, smallest);
              return true;
            });
  const Candidate& closest = smallest.best().front();
  result.closest = estimate_layout(problem, closest.layout, closest.chunks->split());
  return result;
}

SearchResult search_layouts(const Problem& problem, const LayoutChoices& choices,
                            const SearchOptions& options) {
  SearchResult result = rank_layouts(problem, choices, options, true);
  if (options.advise) result.suggestions = suggest(problem, choices, options.threads, result);
  if (result.candidates == 0) refuse_all(problem, choices, result.suggestions);
  return result;
}

}  // namespace autotune
