#include "model/pipeline/chunks.h"

#include <utility>

namespace autotune {

// The towers before the decoder are whole in the first chunk.
Chunks::Chunks(const Problem& problem, Split split, const Pipeline& pipeline)
    : split_(std::move(split)), kinds_(problem.towers.kinds.size()), counts_(pipeline.pp * kinds_) {
  const Towers& towers = problem.towers;
  const int mtp_layers = problem.model.mtp_layers;
  auto layer = towers.decoder().layers.begin();
  chunks_.reserve(split_.layers.size());
  runs_.reserve(split_.layers.size() + kinds_);
  for (int chunk = 0; chunk < split_.chunks(); ++chunk) {
    Chunk& own = chunks_.emplace_back(
        Chunk{static_cast<int>(runs_.size()), 0, pipeline.stage_of(chunk), chunk});
    const auto add = [&](int kind, int times = 1) {
      if (std::ssize(runs_) == own.first_run || runs_.back().kind != kind)
        runs_.push_back({kind, towers.kinds[kind].place, 0});
      runs_.back().times += times;
      counts_[own.stage * kinds_ + kind] += times;
    };
    if (chunk == 0) {
      for (const Tower& tower : std::span(towers.list).first(towers.list.size() - 1))
        std::ranges::for_each(tower.layers, add);
      add(towers.kind_at(Place::embedding));
    }
    for (int i = 0; i < split_.layers[chunk]; ++i) add(*layer++);
    if (chunk == split_.mtp_chunk && mtp_layers > 0) add(towers.kind_at(Place::mtp), mtp_layers);
    if (chunk + 1 == split_.chunks()) add(towers.kind_at(Place::head), 1 + mtp_layers);
    largest_ = std::max(largest_, split_.layers[chunk]);
    own.end_run = static_cast<int>(runs_.size());
  }
  find_likes();
}

void Chunks::find_likes() {
  const auto runs_of = [this](const Chunk& chunk) {
    return std::span(runs_).subspan(chunk.first_run, chunk.end_run - chunk.first_run);
  };
  std::vector<const Chunk*> distinct;
  distinct.reserve(chunks_.size());
  for (Chunk& chunk : chunks_) {
    const auto like = std::ranges::find_if(distinct, [&](const Chunk* other) {
      return std::ranges::equal(runs_of(*other), runs_of(chunk));
    });
    if (like == distinct.end()) {
      distinct.push_back(&chunk);
    } else {
      chunk.first_like = (*like)->first_like;
    }
  }
}

}  // namespace autotune
