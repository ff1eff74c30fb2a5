#include "search/balancer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "model/core/layout_keys.h"
#include "model/hardware/collective_time.h"

namespace autotune {
namespace {

constexpr Seconds kEndless = std::numeric_limits<Seconds>::infinity();
constexpr int kMostClimbedChunks = 8;  // the moves grow with the square
constexpr int kMostMoves = 64;
constexpr int kPatience = 256;  // moves without a gain, times the chunks
constexpr double kPackingTolerance = 1e-3;
constexpr std::size_t kFewLayers = 6;  // in the mean chunk
constexpr double kLeastGain = 1e-3;    // of a move, as a share of the step

}  // namespace

Balancer::Balancer(const Problem& problem)
    : problem_(problem), layers_(problem.towers.decoder().layers), before_(layers_.size() + 1) {}

void Balancer::set_costs(const Layout& layout, const Placements& placements,
                         const PricedBlocks& blocks, const LayerCosts& costs) {
  const Towers& towers = problem_.towers;
  std::vector<Cost> kinds(costs.size());
  for (int kind = 0; kind < std::ssize(costs); ++kind) {
    const StageState state = layer_state(problem_, layout, blocks, kind);
    kinds[kind] = {costs[kind].pass.forward_s, costs[kind].pass.backward_s,
                   step_end(problem_, layout, placements, state).optimizer_s,
                   costs[kind].split.weights_s};
  }
  for (std::size_t i = 0; i < layers_.size(); ++i)
    before_[i + 1] = before_[i].plus(kinds[layers_[i]]);
  embedding_ = kinds[towers.kind_at(Place::embedding)];
  for (const Tower& tower : std::span(towers.list).first(towers.list.size() - 1)) {
    for (const int kind : tower.layers) embedding_ = embedding_.plus(kinds[kind]);
  }
  tail_ = kinds[towers.kind_at(Place::head)];
  if (const int mtp_layers = problem_.model.mtp_layers; mtp_layers > 0) {
    const Cost rerun{tail_.forward_s, tail_.backward_s, 0,
                     tail_.weights_s};  // with the same weights
    tail_ = tail_.plus(kinds[towers.kind_at(Place::mtp)].plus(rerun), mtp_layers);
  }
  send_s_ = collective_time(Collective::send, hidden_state_bytes(problem_, layout),
                            {2, placements.pp.domains() == 1 ? 2 : 1}, problem_);
}

// All that a chunk runs but its layers.
inline Balancer::Cost Balancer::ends_in(int chunk) const {
  const Cost cost = chunk == 0 ? embedding_ : Cost{};
  return chunk + 1 == split_.chunks() ? cost.plus(tail_) : cost;
}

// The end of the layers from `start` on that take no longer than that.
Balancer::Boundary Balancer::layers_within(Boundary start, Seconds work_s) const {
  const Seconds limit_s = start->passes() + work_s;
  while (start + 1 != before_.end() && start[1].passes() <= limit_s) ++start;
  return start;
}

// Returns the slowest stage's optimizer.
Seconds Balancer::price_chunks() {
  std::ranges::fill(optimizers_, 0.0);
  const bool puts_first_off = problem_.spec().splits_by_autograd;
  int layer = 0;
  for (int chunk = 0; chunk < split_.chunks(); ++chunk) {
    const int end = layer + split_.layers[chunk];
    const Cost cost = before_[end].plus(before_[layer], -1).plus(ends_in(chunk));
    times_[chunk] = {cost.forward_s + (chunk + 1 < split_.chunks() ? held_s_ : 0),
                     cost.backward_s + (chunk > 0 ? held_s_ : 0), send_s_ - held_s_,
                     chunk == 0 && puts_first_off ? cost.backward_s : cost.weights_s};
    optimizers_[stages_[chunk]] += cost.optimizer_s;
    layer = end;
  }
  return std::ranges::max(optimizers_);
}

// Each chunk takes the layers that keep it within its share of the mean stage. A head that exceeds
// its chunk's share lowers those of its stage's other chunks, and one that exceeds the whole
// stage's lowers the mean.
void Balancer::fill_below_mean() {
  const int pp = pipeline_.pp;
  const int vpp = pipeline_.vpp;
  const Seconds tail_s = tail_.passes();
  const Seconds all_s = total().passes();
  const Seconds stage_s = std::min(all_s / pp, (all_s - tail_s) / (pp - 1));
  const Seconds share_s = stage_s / vpp;
  const Seconds last_share_s = std::min(share_s, (stage_s - tail_s) / std::max(1, vpp - 1));

  auto start = before_.cbegin();
  for (int chunk = 0; chunk < split_.chunks(); ++chunk) {
    const bool beside_head = stages_[chunk] == stages_.back() && chunk + 1 < split_.chunks();
    const auto end =
        layers_within(start, (beside_head ? last_share_s : share_s) - ends_in(chunk).passes());
    split_.layers[chunk] = static_cast<int>(end - start);
    start = end;
  }
}

// Each goes to the lightest chunk of the stage with the least work. Of equals the later one takes
// it, since it holds fewer activations.
void Balancer::deal_out(int layers) {
  constexpr std::int64_t kLayer = 1024;  // loads are whole numbers, so that like ones are equal
  const double per_second = kLayer * static_cast<double>(layers_.size()) / before_.back().passes();
  loads_.resize(times_.size());
  stage_loads_.assign(pipeline_.pp, 0);
  for (int chunk = 0; chunk < split_.chunks(); ++chunk) {
    loads_[chunk] = std::llrint((times_[chunk].forward_s + times_[chunk].backward_s) * per_second);
    stage_loads_[stages_[chunk]] += loads_[chunk];
  }
  for (; layers > 0; --layers) {
    const auto lightest = std::min_element(stage_loads_.rbegin(), stage_loads_.rend());
    const int stage = static_cast<int>(stage_loads_.rend() - lightest) - 1;
    const std::span own =
        std::span(own_chunks_).subspan(1UL * stage * pipeline_.vpp, pipeline_.vpp);
    const int best = *std::min_element(own.rbegin(), own.rend(),
                                       [this](int a, int b) { return loads_[a] < loads_[b]; });
    ++split_.layers[best];
    loads_[best] += kLayer;
    *lightest += kLayer;
  }
}

void Balancer::level() {
  split_.layers.assign(times_.size(), 0);
  fill_below_mean();
  price_chunks();
  deal_out(static_cast<int>(layers_.size()) -
           std::accumulate(split_.layers.begin(), split_.layers.end(), 0));
}

// Each stage in turn takes as many layers as the step allows. Two chains of passes bound the step:
// the stage's own, and the one that follows the first and the last micro-batch to the loss and
// back, and so misses a micro-batch of its own for each later stage.
bool Balancer::pack_within(Seconds step_s) {
  const int micro_batches = pipeline_.micro_batches;
  const Seconds all_s = total().passes();
  Seconds earlier_s = 0;
  auto start = before_.cbegin();
  for (int stage = 0; stage < pipeline_.pp; ++stage) {
    const int own = micro_batches - pipeline_.schedule->warmup_passes(pipeline_, stage);
    Seconds most_s = (step_s - earlier_s) / micro_batches;
    if (own > 2) most_s = std::min(most_s, (step_s + earlier_s - 2 * all_s) / (own - 2));
    const Seconds outer_s = ends_in(stage).passes();
    if (outer_s > most_s) return false;
    const auto end = layers_within(start, most_s - outer_s);
    split_.layers[stage] = static_cast<int>(end - start);
    earlier_s += outer_s + end->passes() - start->passes();
    start = end;
  }
  return start + 1 == before_.end();
}

// Bisects for the shortest step in which all layers find a stage.
void Balancer::pack() {
  Seconds low_s = total().passes() * pipeline_.micro_batches / pipeline_.pp;
  Seconds high_s = total().passes() * (pipeline_.micro_batches + 2);
  while (high_s > low_s * (1 + kPackingTolerance)) {
    const Seconds middle_s = std::sqrt(low_s * high_s);
    (pack_within(middle_s) ? high_s : low_s) = middle_s;
  }
  pack_within(high_s);
}

Balancer::Key Balancer::key() const {
  constexpr unsigned kBits = 128 / kMostClimbedChunks;
  static_assert(kMaxLayers < 1 << kBits);
  Key key;
  for (int chunk = 0; chunk < split_.chunks(); ++chunk) {
    std::uint64_t& half = chunk % 2 == 0 ? key.first : key.second;
    half = half << kBits | static_cast<unsigned>(split_.layers[chunk]);
  }
  return key;
}

// For one micro-batch, in a split that is climbed.
Seconds Balancer::busiest_stage() const {
  std::array<Seconds, kMostClimbedChunks> work{embedding_.passes()};
  work[stages_.back()] += tail_.passes();
  Seconds most_s = 0;
  auto start = before_.begin();
  for (int chunk = 0; chunk < split_.chunks(); ++chunk) {
    const auto end = start + split_.layers[chunk];
    most_s = std::max(most_s, work[stages_[chunk]] += end->passes() - start->passes());
    start = end;
  }
  return most_s;
}

// Endless if it surely does not beat `to_beat`, or if the climb has been there.
Seconds Balancer::step_time(Seconds to_beat) {
  if (pipeline_.micro_batches * busiest_stage() >= to_beat) return kEndless;
  const Key own = key();
  if (const auto walked = walked_.find(own); walked != walked_.end()) return walked->second;
  const Seconds optimizer_s = price_chunks();
  pipeline_.schedule->earliest_finish(pipeline_, times_, finish_);
  if (finish_[0] + optimizer_s >= to_beat) return kEndless;
  pipeline_.schedule->finish_times(pipeline_, times_, finish_, storage_);
  return walked_[own] = finish_[0] + optimizer_s;
}

// Moves one layer, to the fastest split that is not yet visited. Endless if there is none.
Seconds Balancer::take_best_move() {
  walked_[key()] = kEndless;
  std::vector<int>& layers = split_.layers;
  const auto move = [&layers](int from, int to) {
    --layers[from];
    ++layers[to];
  };
  Seconds best_s = kEndless;
  std::pair<int, int> best{0, 0};
  for (int from = 0; from < split_.chunks(); ++from) {
    for (int to = split_.chunks() - 1; to >= 0 && layers[from] > 0; --to) {
      move(from, to);
      const Seconds time = from == to ? kEndless : step_time(best_s);
      move(to, from);
      if (time >= best_s) continue;
      best_s = time;
      best = {from, to};
    }
  }
  move(best.first, best.second);
  return best_s;
}

// Where chunks hold few layers, a better split often lies beyond a worse one, so the climb goes on
// for some moves that gain nothing.
void Balancer::climb() {
  const bool coarse = layers_.size() <= kFewLayers * times_.size();
  const int patience = kPatience / split_.chunks();
  std::vector<std::vector<int>> visited{split_.layers};
  walked_.clear();
  Seconds best_s = step_time(kEndless);
  int best = 0;
  for (int moves = 1; moves <= std::min(kMostMoves, best + (coarse ? patience : 1)); ++moves) {
    const Seconds time = take_best_move();
    if (time == kEndless) break;
    visited.push_back(split_.layers);
    if (time >= best_s * (1 - kLeastGain)) continue;
    best_s = time;
    best = moves;
  }
  split_.layers = visited[best];
}

std::vector<Split> Balancer::splits(const Pipeline& pipeline, bool climbs) {
  pipeline_ = pipeline;
  const int chunks = pipeline.chunks();
  stages_.resize(chunks);
  own_chunks_.clear();
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    for (int index = 0; index < pipeline.vpp; ++index)
      stages_[own_chunks_.emplace_back(pipeline.chunk_on(stage, index))] = stage;
  }
  times_.resize(chunks);
  finish_.resize(pipeline.pp);
  optimizers_.resize(pipeline.pp);
  held_s_ = send_s_ * held_by_sends(problem_, pipeline);
  std::vector<Split> splits;
  const auto keep = [&] {
    if (climbs && chunks <= kMostClimbedChunks) climb();
    if (std::ranges::count(splits, split_) == 0) splits.push_back(split_);
  };
  split_.mtp_chunk = chunks - 1;
  level();
  keep();
  if (pipeline.vpp == 1) {
    pack();
    keep();
  }
  return splits;
}

}  // namespace autotune
