#include "src/api/sweep_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "autotune/autotune.h"
#include "model/core/quantities.h"
#include "src/store/problem.h"

namespace autotune {
namespace {

struct MeasurableKey {
  std::string_view key;
  std::string_view unit;
  double (*of)(const Cluster&);
};

constexpr auto kMeasurableKeys = std::to_array<MeasurableKey>({
    {"cluster.node_network_gbit", "Gbit/s", [](const Cluster& c) { return c.node_network_gbit; }},
    {"cluster.gpu.nic_gbit", "Gbit/s",
     [](const Cluster& c) { return c.node_network_gbit / c.gpus_per_node; }},
    {"cluster.gpu.scale_up_gb_s", "GB/s", [](const Cluster& c) { return c.gpu.scale_up_gb_s; }},
    {"cluster.gpu.host_gb_s", "GB/s", [](const Cluster& c) { return c.gpu.host_gb_s; }},
    {"cluster.gpu.memory", "GiB",
     [](const Cluster& c) { return static_cast<double>(c.gpu.memory) / kGiB; }},
    {"cluster.nvlink_domain", "GPUs", [](const Cluster& c) { return 1.0 * c.nvlink_domain; }},
});

Cluster cluster_as_priced(const Job& job) {
  return job.serving ? serving_problem_of(job).cluster : problem_of(job).cluster;
}

Error replaced_by_profile(const MeasurableKey& figure, const Cluster& priced) {
  return {std::string(figure.key),
          fmt::format("{} cannot be varied, as the profile {} puts it at {:.4g} {}; add --set "
                      "profile=null to vary it on the built-in curves",
                      figure.key, priced.profile, figure.of(priced), figure.unit)};
}

}  // namespace

void check_profile_spares(const Job& job, const std::vector<std::string>& keys) {
  if (job.cluster.profile.empty()) return;
  for (const MeasurableKey& figure : kMeasurableKeys) {
    const auto names = [&figure](const std::string& key) {
      return figure.key == key || figure.key == "cluster." + key;
    };
    if (std::ranges::none_of(keys, names)) continue;
    const Cluster priced = cluster_as_priced(job);
    if (figure.of(priced) != figure.of(complete(job).cluster))
      throw replaced_by_profile(figure, priced);
  }
}

void check_profile_spares(const Job& job, const Job& other) {
  if (job.cluster.profile.empty() || job.cluster.profile != other.cluster.profile) return;
  const std::array stated{complete(job).cluster, complete(other).cluster};
  const std::array priced{cluster_as_priced(job), cluster_as_priced(other)};
  // Other figures follow from these by default.
  if (stated[0].gpus != stated[1].gpus || stated[0].gpus_per_node != stated[1].gpus_per_node)
    return;
  for (const MeasurableKey& figure : kMeasurableKeys) {
    if (figure.of(stated[0]) != figure.of(stated[1]) &&
        figure.of(priced[0]) == figure.of(priced[1]))
      throw replaced_by_profile(figure, priced[0]);
  }
}

}  // namespace autotune
