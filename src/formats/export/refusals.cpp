#include "src/formats/export/refusals.h"

#include <fmt/format.h>

#include <cstdint>
#include <map>
#include <vector>

#include "autotune/error.h"
#include "model/core/names.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// Two orders number the ranks alike if the coordinates that vary stand alike in them.
std::vector<std::string_view> varying(std::string_view order, const Job& job,
                                      const Layout& layout) {
  using Sizes = std::map<std::string_view, std::int64_t>;
  std::vector<Sizes> grids{
      {{"tp", layout.tp}, {"cp", layout.cp}, {"dp", layout.dp}, {"pp", layout.pp}}};
  if (job.model.experts > 0) {
    const std::int64_t edp = job.cluster.gpus / layout.pp / layout.ep / layout.etp;
    grids.push_back({{"tp", layout.etp}, {"ep", layout.ep}, {"dp", edp}, {"pp", layout.pp}});
  }
  std::vector<std::string_view> found;
  for (Sizes& sizes : grids) {
    for (const std::string_view name : split_at(order, '-')) {
      if (sizes[name] > 1) found.push_back(name);
    }
  }
  return found;
}

}  // namespace

void Refusals::require(bool holds, const std::string& key, std::string_view reason) const {
  if (!holds) throw Error(key, fmt::format("{} cannot express {}: {}", target, key, reason));
}

void Refusals::refuse(const std::optional<LaunchLimit>& limit) const {
  if (limit) require(false, std::string(limit->key), limit->reason);
}

void Refusals::require_framework(const Job& job, Framework framework) const {
  require(job.training.framework == framework, "training.framework",
          fmt::format("the plan is made for {}; plan with framework: {}",
                      name_of(job.training.framework), name_of(framework)));
}

void Refusals::require_default_order(const Job& job, const Layout& layout) const {
  const std::string order = Layout{}.order;
  require(numbers_alike(order, job, layout), "layout.order",
          fmt::format("its ranks are in the order {}; use that", order));
}

bool numbers_alike(std::string_view order, const Job& job, const Layout& layout) {
  return varying(order, job, layout) == varying(layout.order, job, layout);
}

}  // namespace autotune
