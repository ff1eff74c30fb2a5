#include <algorithm>
#include <set>

#include "src/cli/console.h"
#include "src/cli/verbs.h"
#include "src/output/reports.h"

namespace autotune {
namespace {

GroupSet placed(const std::string& name, const Groups& groups, int nvlink_domain) {
  int widest = 1;
  for (const std::vector<int>& group : groups) {
    std::set<int> domains;
    for (const int rank : group) domains.insert(rank / nvlink_domain);
    widest = std::max(widest, static_cast<int>(domains.size()));
  }
  const int size = static_cast<int>(groups.front().size());
  const char* link = widest > 1 ? "network" : "nvlink";
  return {name, groups, size == 1 ? "none" : link, widest, (size + widest - 1) / widest};
}

// Only a question about ep needs it carved out of dp, which a legal layout may not allow.
Groups token_groups(const Layout& layout, const std::string& token, bool independent_ep) {
  const bool names_ep = token.find_first_of("eE") != std::string::npos;
  const GridSizes sizes{.tp = layout.tp,
                        .cp = layout.cp,
                        .ep = independent_ep || names_ep ? layout.ep : 1,
                        .dp = layout.dp,
                        .pp = layout.pp};
  return RankGenerator(sizes, layout.order).groups(token, independent_ep);
}

}  // namespace

Status run_ranks(const JobRequest& request, const RanksOptions& options) {
  const Job job = request.load();
  Ranks result = ranks(job);
  std::vector<std::string> tokens = options.tokens;
  if (tokens.empty() && options.independent_ep) tokens = {"tp", "cp", "ep", "dp", "pp"};
  if (!tokens.empty()) result.sets.clear();
  for (const std::string& token : tokens) {
    const Groups groups = token_groups(result.layout, token, options.independent_ep);
    result.sets.push_back(placed(token, groups, job.cluster.nvlink_domain));
  }
  print_result(request.json ? to_json(result) + '\n' : report(job, result, result_style()));
  return Status::done;
}

}  // namespace autotune
