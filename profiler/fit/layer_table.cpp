#include "profiler/fit/layer_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "model/cost/layer_cost.h"
#include "model/hardware/kernel_time.h"
#include "model/step/step_end.h"
#include "profiler/fit/body_kinds.h"
#include "profiler/fit/layer_profile.h"

namespace autotune {
namespace {

// The probe's fused AdamW reads a weight, its gradient and two moments, and writes three of them.
constexpr double kProbeAdamElements = 7;
constexpr double kLeastHostShare = 0.01;  // of the kernels' time, in a pass that hides the host

Seconds median_time(std::vector<Seconds> times) {
  std::ranges::sort(times);
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

TimedLayer timed_head(bool critic) { return critic ? TimedLayer::critic_head : TimedLayer::head; }

// With no time for collectives.
Seconds modelled_pass(TimedRank& rank, TimedOp op, double kernels, double host) {
  Problem& problem = rank.problem;
  const Slowdown slowdown{kernels, kernels, kernels, host, 0};
  problem.layers.emplace().slowdowns.assign(problem.towers.blocks.size(), {slowdown, slowdown});
  PricedBlocks blocks(problem);
  blocks.update(rank.layout, place_groups(problem.cluster, rank.layout));
  const PassCost pass = layer_costs(problem, rank.layout, blocks, 0)[rank.kind].pass;
  return op == TimedOp::forward ? pass.forward_s : pass.backward_s;
}

// The host's time with which kernels of `kernels_s` make a pass of `pass_s`.
Seconds host_time_for(Seconds pass_s, Seconds kernels_s, double serial) {
  constexpr int kHalvings = 30;
  Seconds low = kLeastHostShare * std::min(pass_s, kernels_s);
  Seconds high = pass_s;
  for (int i = 0; i < kHalvings; ++i) {
    const Seconds middle = (low + high) / 2;
    (overlapped(kernels_s, middle, serial) < pass_s ? low : high) = middle;
  }
  return low;
}

// A row that the host bounds says nothing of the kernels, and must not scale those of a larger one.
void add_pass(TimedOperation& timed, const LayerTable& table, const LayerRow& row,
              const Calibration& calibration) {
  TimedRank rank(table.job, row.layer, row.at, calibration);
  const Seconds kernels_s = modelled_pass(rank, row.op, 1, 0);
  if (kernels_s <= 0) return;
  const bool waits_for_router = row.layer == TimedLayer::block && row.op == TimedOp::forward &&
                                rank.problem.towers.has(Part::experts);
  if (table.timed_by == TimedBy::probe_on_cuda && !waits_for_router)
    return timed.kernels.add(row.at, {row.time_s, kernels_s});
  const Seconds host_s = modelled_pass(rank, row.op, 0, 1);
  const double host =
      host_s > kernels_s
          ? host_time_for(row.time_s, kernels_s, calibration.run.host_serial) / host_s
          : 1;
  const double both = row.time_s / modelled_pass(rank, row.op, 1, host);
  timed.kernels.add(row.at, {both * kernels_s, kernels_s});
  if (host_s > 0) timed.host.add(row.at, {both * host * host_s, host_s});
}

// Of the layers that have rows. A tied head's row repeats the embedding's.
TimePair optimizer_times(const LayerTable& table, double tp, const Calibration& calibration,
                         bool critic) {
  const Model& model = table.job.model;
  const TimedRank rank(table.job, timed_head(critic), {tp, 1, 1.0 * table.job.training.seq_len},
                       calibration);
  const Problem& problem = rank.problem;
  const Towers& towers = problem.towers;
  std::vector<int> counts(towers.kinds.size());
  TimePair times;
  const auto add = [&](TimedLayer layer, int kind, int count) {
    std::vector<Seconds> all;
    for (const LayerRow& row : table.rows) {
      if (row.layer == layer && row.op == TimedOp::optimizer && row.at.tp == tp)
        all.push_back(row.time_s);
    }
    if (all.empty()) return;
    counts[kind] = count;
    times.measured_s += count * median_time(all);
  };
  add(TimedLayer::embedding, towers.kind_at(Place::embedding), 1);
  add(TimedLayer::block, towers.decoder().layers.back(), model.layers);
  if (critic || !model.tied_embeddings || counts[towers.kind_at(Place::embedding)] == 0)
    add(timed_head(critic), rank.kind, 1);

  const Placements placements = place_groups(problem.cluster, rank.layout);
  PricedBlocks blocks(problem);
  blocks.update(rank.layout, placements);
  const StageState state = stage_state(problem, rank.layout, blocks, counts);
  times.modelled_s =
      table.timed_by == TimedBy::other_tool
          ? step_end(problem, rank.layout, placements, state).optimizer_s
          : stream_time(kProbeAdamElements * problem.activation_bytes() * state.parameters.all(), 1,
                        problem.cluster.gpu, calibration, StreamKernel::adam);
  return times;
}

std::string measured_range(const LayerTable& table, double GridPoint::*size) {
  const auto size_of = [size](const LayerRow& row) { return row.at.*size; };
  const auto [least, most] = std::ranges::minmax(table.rows, {}, size_of);
  return size_of(least) == size_of(most)
             ? fmt::format("{:.0f}", size_of(least))
             : fmt::format("{:.0f} to {:.0f}", size_of(least), size_of(most));
}

}  // namespace

bool LayerTable::has(TimedLayer layer, TimedOp op) const {
  return std::ranges::any_of(
      rows, [&](const LayerRow& row) { return row.layer == layer && row.op == op; });
}

void merge_repeats(std::vector<LayerRow>& rows) {
  std::map<std::tuple<TimedLayer, TimedOp, GridPoint>, std::vector<Seconds>> times;
  for (const LayerRow& row : rows) times[{row.layer, row.op, row.at}].push_back(row.time_s);
  rows.clear();
  for (const auto& [key, each] : times)
    rows.push_back({std::get<0>(key), std::get<1>(key), std::get<2>(key), median_time(each)});
}

TimedRank::TimedRank(const Job& job, TimedLayer layer, const GridPoint& at,
                     const Calibration& calibration) {
  const int last = Towers(job.model).decoder().layers.back();
  const std::vector<BodyKind> kinds = body_kinds(job.model);
  const auto own = std::ranges::find(kinds, last, &BodyKind::index);
  const Baseline baseline{(own == kinds.end() ? kinds.back() : *own).name, static_cast<int>(at.tp),
                          static_cast<int>(at.seq_len), static_cast<int>(at.batch)};
  Job small = baseline_job(job, baseline, baseline.tp);
  small.model = job.model;  // a baseline has fewer experts
  small.model.vision = {};
  small.model.mtp_layers = 0;
  small.model.head = layer == TimedLayer::critic_head ? std::max(1, job.model.head) : 0;
  small.cluster.gpus_per_node = small.cluster.nvlink_domain = baseline.tp;
  small.training.optimizer = Optimizer::adam;
  problem = {small.model, small.cluster, small.training, calibration};
  layout = baseline_layout(job, baseline, baseline.tp);
  layout.zero_stage = 1;  // its weights are 16-bit ones, which the Trainer's stage 0 would widen
  const Towers& towers = problem.towers;
  kind = layer == TimedLayer::block
             ? towers.decoder().layers.back()
             : towers.kind_at(layer == TimedLayer::embedding ? Place::embedding : Place::head);
}

std::string table_mismatch(const LayerTable& table, const Model& model, Precision precision) {
  Model timed = table.job.model;
  timed.head = model.head;  // a critic has its actor's layers
  timed.dropout = model.dropout;
  if (!same_layers(timed, model))
    return fmt::format("The profile's layer times are those of another model, {}.", timed.name);
  const Precision measured = table.job.training.precision;
  if ((measured == Precision::fp32) == (precision == Precision::fp32)) return {};
  return fmt::format("The profile's layer times are in {}, and say nothing of {}.",
                     name_of(measured), name_of(precision));
}

TableTimes training_times(const LayerTable& table, const Calibration& calibration, bool critic) {
  TableTimes times;
  for (const LayerRow& row : table.rows) {
    if (row.op == TimedOp::forward || row.op == TimedOp::backward)
      add_pass(times.of(row.layer, row.op), table, row, calibration);
    if (row.op != TimedOp::optimizer || times.optimizer.by_tp().contains(row.at.tp)) continue;
    const TimePair step = optimizer_times(table, row.at.tp, calibration, critic);
    if (step.measured_s > 0 && step.modelled_s > 0) times.optimizer.add({row.at.tp}, step);
  }
  return times;
}

Seconds predicted_pass(const TableTimes& times, const LayerTable& table, const LayerRow& row,
                       const Calibration& calibration) {
  TimedRank rank(table.job, row.layer, row.at, calibration);
  const auto& [kernels, host] = times.of(row.layer, row.op);
  return modelled_pass(rank, row.op, kernels.slowdown(row.at),
                       host.empty() ? 0 : host.slowdown(row.at));
}

std::string table_note(const LayerTable& table, const Model& model, std::span<const TimedOp> ops) {
  constexpr auto kLayers = words("embedding", "layers", "head", "critic's head");
  constexpr auto kOps =
      words("forward pass", "backward pass", "optimizer step", "prefill", "decode");
  std::vector<std::string> measured;
  for (const TimedOp op : ops) {
    std::vector<std::string_view> layers;
    for (const TimedLayer layer :
         {TimedLayer::embedding, TimedLayer::block, timed_head(model.head > 0)}) {
      if (table.has(layer, op)) layers.push_back(kLayers.at(static_cast<std::size_t>(layer)));
    }
    if (layers.empty()) continue;
    measured.push_back(
        fmt::format("{} ({})", kOps.at(static_cast<std::size_t>(op)), fmt::join(layers, ", ")));
  }
  if (measured.empty()) return {};
  return fmt::format(
      "From the profile's layer times: {}. They were measured{} at tp {}, batch {} and seq_len {}.",
      fmt::join(measured, ", "), table.timed_by == TimedBy::probe_on_cpu ? " on a CPU," : "",
      measured_range(table, &GridPoint::tp), measured_range(table, &GridPoint::batch),
      measured_range(table, &GridPoint::seq_len));
}

TableUse apply_table(const LayerTable& table, bool baselines_time_passes, Problem& problem) {
  if (std::string why = table_mismatch(table, problem.model, problem.training.precision);
      !why.empty())
    return {.note = std::move(why)};
  constexpr std::array kOps{TimedOp::forward, TimedOp::backward, TimedOp::optimizer};
  std::string note = table_note(table, problem.model,
                                std::span(kOps).last(baselines_time_passes ? 1 : kOps.size()));
  if (note.empty()) return {.note = "The profile's layer times have no row that this job uses."};
  TableTimes times = training_times(table, problem.calibration, problem.model.head > 0);
  if (baselines_time_passes) times.operations = {};
  problem.table = std::make_shared<const TableTimes>(std::move(times));
  return {true, std::move(note)};
}

}  // namespace autotune
