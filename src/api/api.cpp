#include "autotune/autotune.h"
#include "model/estimate.h"
#include "model/topology.h"
#include "search/resolve.h"
#include "search/search.h"
#include "src/api/problem.h"
#include "src/input/origins.h"

namespace autotune {
namespace {

// Runs `work` on the job's problem, and adds to any error the place where its key was written.
template <class Work>
auto solve(const Job& job, Work work) {
  try {
    return work(problem_of(job));
  } catch (const Error& error) {
    throw located(job, error);
  }
}

}  // namespace

Estimate estimate(const Job& job) {
  return solve(job, [&job](const Problem& problem) {
    const Resolved resolved = resolve_layout(problem, job.layout);
    Estimate result = estimate_layout(problem, resolved.layout, resolved.split);
    result.notes.insert(result.notes.end(), resolved.notes.begin(), resolved.notes.end());
    return result;
  });
}

SearchResult search(const Job& job, const SearchOptions& options) {
  return solve(
      job, [&](const Problem& problem) { return search_layouts(problem, job.layout, options); });
}

Ranks ranks(const Job& job) {
  return solve(job, [&job](const Problem& problem) {
    return list_ranks(problem.cluster, resolve_layout(problem, job.layout).layout);
  });
}

}  // namespace autotune
