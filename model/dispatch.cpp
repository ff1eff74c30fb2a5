#include "model/dispatch.h"

#include <algorithm>
#include <cmath>

namespace autotune {
namespace {

constexpr int kNodeRanks = 8;  // DeepEP's kernels between nodes assume as many
constexpr int kMostNodes = 16;
constexpr int kHiddenMultiple = 256;
constexpr int kSmallestUsefulTopK = 3;

}  // namespace

bool deepep_can_run(const Model& model, const Cluster& cluster, const Training& training,
                    const Layout& layout) {
  const Architecture gpu = cluster.gpu.architecture;
  const auto ep = static_cast<unsigned>(layout.ep);
  const bool in_domain = layout.ep <= cluster.nvlink_domain;
  return (gpu == Architecture::hopper || gpu == Architecture::blackwell) &&
         training.framework == Framework::megatron && training.capacity_factor == 0 &&
         (training.precision == Precision::bf16 || training.precision == Precision::fp8) &&
         model.hidden % kHiddenMultiple == 0 && layout.etp == 1 && ep > 1 && (ep & (ep - 1)) == 0 &&
         (in_domain ||
          (cluster.nvlink_domain == kNodeRanks && layout.ep <= kNodeRanks * kMostNodes));
}

Dispatcher dispatcher_of(const Model& model, const Cluster& cluster, const Training& training,
                         const Layout& layout) {
  const bool wanted =
      training.dispatcher == Dispatcher::deepep ||
      (training.dispatcher == Dispatcher::automatic && model.top_k >= kSmallestUsefulTopK);
  return wanted && deepep_can_run(model, cluster, training, layout) ? Dispatcher::deepep
                                                                    : Dispatcher::all_to_all;
}

// A token draws its top_k experts without replacement, from the groups that its router allows.
double places_reached(const Model& model, double places) {
  const auto reached = [&model](double experts, double among) {
    double missed = 1;
    for (int draw = 0; draw < model.top_k; ++draw) {
      missed *= std::max(0.0, 1 - experts / among / std::max(1.0, experts - draw));
    }
    return among * (1 - missed);
  };
  if (model.router_groups == 0 || places < model.router_groups)
    return reached(model.experts, places);
  const double allowed = 1.0 * model.router_group_top_k / model.router_groups;
  return reached(allowed * model.experts, allowed * places);
}

}  // namespace autotune
