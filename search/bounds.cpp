#include "search/bounds.h"

#include <algorithm>
#include <cmath>

#include "model/in_flight.h"

namespace autotune {
namespace {

template <class Amount>
double sum_over(const PerUnit<int>& units, const UnitCosts& costs, Amount amount) {
  double sum = 0;
  for (std::size_t i = 0; i < kUnits; ++i) sum += units.values[i] * amount(costs.values[i].pass);
  return sum;
}

}  // namespace

Bounds::Bounds(const Problem& problem)
    : problem_(problem),
      units_(Chunks(problem.model, Split{{problem.model.layers}}, 1).on_stage(0)),
      room_(static_cast<double>(problem.cluster.gpu.memory - problem.cluster.memory_margin)),
      straggling_(straggling_share(problem)) {
  for (std::size_t i = 0; i < kUnits; ++i)
    blocks_.values[i] = blocks_of(problem.model, static_cast<Unit>(i));
  for (const Unit unit : {Unit::windowed_dense, Unit::moe, Unit::windowed_moe}) {
    if (units_[unit] > units_[commonest_]) commonest_ = unit;
  }
}

Seconds Bounds::time(const Layout& layout, const UnitCosts& costs) const {
  const Seconds work = sum_over(
      units_, costs, [](const PassCost& pass) { return pass.forward_s + pass.backward_s; });
  return problem_.micro_batches(layout) * work / layout.pp * (1 + straggling_);
}

Seconds Bounds::time(const Layout& layout, const ShardCost& shard) const {
  Seconds work = 0;
  for (std::size_t i = 0; i < kUnits; ++i) {
    if (units_.values[i] == 0) continue;
    Seconds gpu_s = 0;
    Seconds host_s = 0;
    Seconds dp_s = 0;
    for (const BlockKind kind : blocks_.values[i].list()) {
      gpu_s += shard[kind].gpu_s;
      host_s += shard[kind].host_s;
      dp_s += shard[kind].forward_dp_s + shard[kind].backward_dp_s;
    }
    work += units_.values[i] *
            std::max(dp_s, overlapped(gpu_s, host_s, problem_.calibration.run.host_serial));
  }
  return problem_.micro_batches(layout) * work / layout.pp * (1 + straggling_);
}

Seconds Bounds::extra_work(const PerUnit<int>& units, const UnitCosts& plain,
                           const UnitCosts& costs) {
  const auto backward = [](const PassCost& pass) { return pass.backward_s; };
  return sum_over(units, costs, backward) - sum_over(units, plain, backward);
}

double Bounds::state(const Layout& layout, const ShardCost& shard) const {
  const StageState whole = stage_state(problem_, layout, shard, units_);
  return whole.model.total() / layout.pp + whole.outside;
}

double Bounds::layer_state(const Layout& layout, const ShardCost& shard) const {
  PerUnit<int> one;
  one[commonest_] = 1;
  return stage_state(problem_, layout, shard, one).model.total();
}

bool Bounds::layers_can_fit(const Layout& layout, double layer_state,
                            const UnitCosts& costs) const {
  const Pipeline pipeline{layout.pp, layout.vpp, problem_.micro_batches(layout)};
  const double kept = costs[commonest_].pass.kept.total();
  double layers = 0;
  for (int stage = 0; stage < layout.pp; ++stage) {
    layers += std::floor(room_ / (layer_state + whole_micro_batches_held(pipeline, stage) * kept));
  }
  return layers >= units_[commonest_];
}

bool Bounds::split_can_fit(const Layout& layout, const Chunks& chunks, const Step& step,
                           const UnitCosts& costs) const {
  const Pipeline pipeline{layout.pp, layout.vpp, problem_.micro_batches(layout)};
  for (int stage = 0; stage < layout.pp; ++stage) {
    const double kept = sum_over(chunks.on_stage(stage), costs,
                                 [](const PassCost& pass) { return pass.kept.activations; });
    const StageState& state = step.state(stage);
    if (state.allocated() + state.outside + whole_micro_batches_held(pipeline, stage) * kept >
        room_)
      return false;
  }
  return true;
}

}  // namespace autotune
