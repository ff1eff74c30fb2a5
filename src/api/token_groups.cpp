#include "src/api/token_groups.h"

#include <algorithm>
#include <set>

#include "model/ranks/topology.h"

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
Groups groups_of(const Layout& layout, const std::string& token, bool independent_ep) {
  const bool names_ep = token.find_first_of("eE") != std::string::npos;
  const GridSizes sizes{.tp = layout.tp,
                        .cp = layout.cp,
                        .ep = independent_ep || names_ep ? layout.ep : 1,
                        .dp = layout.dp,
                        .pp = layout.pp};
  return RankGenerator(sizes, layout.order).groups(token, independent_ep);
}

}  // namespace

std::vector<GroupSet> token_groups(const Cluster& cluster, const Layout& layout,
                                   const RanksOptions& options) {
  std::vector<std::string> tokens = options.tokens;
  if (tokens.empty()) tokens = {"tp", "cp", "ep", "dp", "pp"};
  std::vector<GroupSet> sets;
  sets.reserve(tokens.size());
  for (const std::string& token : tokens)
    sets.push_back(
        placed(token, groups_of(layout, token, options.independent_ep), used_domain(cluster)));
  return sets;
}

}  // namespace autotune
