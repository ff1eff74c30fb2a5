#include "model/chunks.h"

#include <utility>

namespace autotune {

Chunks::Chunks(const Model& model, Split split, int pp) : split_(std::move(split)), stages_(pp) {
  int layer = 0;
  for (int chunk = 0; chunk < split_.chunks(); ++chunk) {
    const std::size_t start = runs_.size();
    starts_.push_back(static_cast<int>(start));
    const auto add = [&](Unit unit, int times) {
      if (runs_.size() == start || runs_.back().unit != unit) runs_.push_back({unit, 0});
      runs_.back().times += times;
      stages_[chunk % pp][unit] += times;
    };
    if (chunk == 0) add(Unit::embedding, 1);
    for (int i = 0; i < split_.layers[chunk]; ++i) add(unit_of(layer_kind(model, layer++)), 1);
    if (chunk == split_.mtp_chunk && model.mtp_layers > 0) add(Unit::mtp, model.mtp_layers);
    // The one head runs again, with its loss, for each MTP layer.
    if (chunk + 1 == split_.chunks()) add(Unit::head, 1 + model.mtp_layers);
    largest_ = std::max(largest_, split_.layers[chunk]);
  }
  starts_.push_back(static_cast<int>(runs_.size()));
}

}  // namespace autotune
