#include "search/unloader.h"

#include <algorithm>
#include <cmath>

#include "model/core/layout_keys.h"
#include "search/bounds.h"

namespace autotune {
namespace {

constexpr int kMostRounds = 8;

// A layer in flight can need up to twice its least bytes.
int layers_to_give(double spare) {
  return spare < 0 ? static_cast<int>(std::min<double>(std::ceil(-spare / 2), kMaxLayers)) : 0;
}

}  // namespace

void Unloader::set_start(const Room& room, PricedStages& stages, const Room::Needs& needs,
                         const Chunks& start) {
  room_ = &room;
  priced_ = &stages;
  needs_ = &needs;
  start_ = &start;
  at_start_ = roomy_ = false;
}

// Returns whether every stage is safe.
bool Unloader::measure_spare() {
  const auto capacity = static_cast<double>(problem_.cluster.gpu.memory);
  const auto margin = static_cast<double>(problem_.cluster.memory_margin);
  for (int index = 0; index < std::ssize(stages_); ++index) {
    const StageMemory memory = step_.memory(index);
    const double need =
        std::max(memory.required + margin, memory.likely + kSafeDeviations * memory.error);
    stages_[index].spare = (capacity - need) / stages_[index].layer_bytes;
  }
  return std::ranges::all_of(stages_, [](const Stage& stage) { return stage.spare >= 0; });
}

bool Unloader::has_takers() const {
  double places = 0;
  for (const Stage& stage : stages_) {
    places -= layers_to_give(stage.spare);
    if (!stage.gave && stage.spare > 0) places += std::floor(stage.spare);
  }
  return places >= 0;
}

// From the giver's slowest chunk, to the quickest chunk of the stage with room and the least work.
// Of equals the earlier one gives and the later one takes, since it holds fewer activations.
bool Unloader::move_layer(int giver, Seconds layer_s, Split& split) {
  const auto taker = std::min_element(stages_.rbegin(), stages_.rend(), [](auto& a, auto& b) {
    return std::pair(a.gave || a.spare < 1, a.work_s) < std::pair(b.gave || b.spare < 1, b.work_s);
  });
  const Pipeline& pipeline = step_.pipeline();
  int from = -1;
  int to = -1;
  for (int index = 0; index < pipeline.vpp; ++index) {
    const int own = pipeline.chunk_on(giver, index);
    const int other = pipeline.chunk_on(static_cast<int>(stages_.rend() - taker) - 1, index);
    if (split.layers[own] > 0 && (from < 0 || chunks_s_[own] > chunks_s_[from])) from = own;
    if (to < 0 || chunks_s_[other] <= chunks_s_[to]) to = other;
  }
  if (from < 0) return false;
  --split.layers[from];
  ++split.layers[to];
  chunks_s_[from] -= layer_s;
  chunks_s_[to] += layer_s;
  stages_[giver].gave = true;
  taker->work_s += layer_s;
  --taker->spare;
  return true;
}

// Returns false if a stage is too full with no layer to give.
bool Unloader::move_layers(Seconds layer_s, Split& split) {
  const std::vector<ChunkTime>& times = step_.chunk_times();
  chunks_s_.resize(times.size());
  std::ranges::transform(times, chunks_s_.begin(),
                         [](const ChunkTime& time) { return time.forward_s + time.backward_s; });
  const Pipeline& pipeline = step_.pipeline();
  for (int stage = 0; stage < pipeline.pp; ++stage)
    stages_[stage].work_s = stage_work(pipeline, times, stage);
  for (int stage = 0; stage < pipeline.pp; ++stage) {
    for (int left = layers_to_give(stages_[stage].spare); left > 0; --left) {
      if (!move_layer(stage, layer_s, split)) return false;
    }
  }
  return true;
}

// Each round plans its moves as if all layers were the commonest, and the next one measures them.
std::optional<Chunks> Unloader::unload(const RecomputeOption& option, const LayerCosts& kept,
                                       const LayerCosts& whole) {
  const Layout& layout = priced_->layout();
  const LayerCosts& costs = option.mode == Recompute::full ? whole : kept;
  if (roomy_ || !room_->holds_layers(layout, *needs_, costs)) return std::nullopt;
  const PassCost& layer = costs[room_->commonest()].pass;
  const Pipeline pipeline = pipeline_of(problem_, layout);
  stages_.resize(layout.pp);
  for (int stage = 0; stage < layout.pp; ++stage)
    stages_[stage] = {.layer_bytes =
                          room_->layer_need(pipeline, stage, *needs_, layer.kept.total())};

  std::optional<Chunks> moved;
  for (int round = 0; round < kMostRounds; ++round) {
    const Chunks& chunks = moved ? *moved : *start_;
    if (moved || !at_start_) step_.set_split(*priced_, chunks);
    at_start_ = !moved;
    step_.set_recomputation(
        {&kept, &whole, option.chunk_layers(layout.vpp, chunks.largest()).second});
    if (measure_spare()) {
      roomy_ = !moved && option.mode == Recompute::none;
      return moved;
    }
    if (!has_takers()) break;
    Split split = chunks.split();
    if (!move_layers(layer.forward_s + layer.backward_s, split)) break;
    moved.emplace(problem_, std::move(split), pipeline);
  }
  return std::nullopt;
}

}  // namespace autotune
