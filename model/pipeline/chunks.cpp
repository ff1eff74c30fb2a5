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
    Chunk& own =
        chunks_.emplace_back(Chunk{static_cast<int>(runs_.size()), 0, pipeline.stage_of(chunk)});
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
  find_makeups(pipeline.pp);
}

void Chunks::find_makeups(int pp) {
  const auto runs_of = [this](int index) {
    const Chunk& chunk = chunks_[index];
    return std::span(runs_).subspan(chunk.first_run, chunk.end_run - chunk.first_run);
  };
  makeups_.reserve(chunks_.size());
  firsts_.reserve(chunks_.size());
  for (int chunk = 0; chunk < split_.chunks(); ++chunk) {
    const auto like = std::ranges::find_if(
        firsts_, [&](int other) { return std::ranges::equal(runs_of(other), runs_of(chunk)); });
    makeups_.push_back(static_cast<int>(like - firsts_.begin()));
    if (like == firsts_.end()) firsts_.push_back(chunk);
  }
  makeup_counts_.resize(pp * firsts_.size());
  for (int chunk = 0; chunk < split_.chunks(); ++chunk)
    ++makeup_counts_[stage_of(chunk) * firsts_.size() + makeups_[chunk]];
}

}  // namespace autotune
