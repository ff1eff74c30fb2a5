#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "src/formats/megatron/export.h"

namespace autotune {
namespace {

bool all_equal(const std::vector<int>& values) {
  return std::ranges::adjacent_find(values, std::not_equal_to{}) == values.end();
}

// Each stage's chunks are alike, and only the end stages differ from the rest.
bool add_end_stages(Flags& flags, const Split& split, int pp) {
  const std::vector<int>& layers = split.layers;
  if (pp < 2 || std::ranges::count(layers, 0) > 0) return false;
  if (!std::equal(layers.begin() + pp, layers.end(), layers.begin())) return false;
  const std::vector<int> middle(layers.begin() + 1, layers.begin() + pp - 1);
  if (!all_equal(middle)) return false;
  flags.add_if(middle.empty() || layers.front() != middle.front(),
               "--decoder-first-pipeline-num-layers",
               split.stage_layers({pp, split.chunks() / pp}, 0));
  flags.add_if(middle.empty() || layers.back() != middle.front(),
               "--decoder-last-pipeline-num-layers",
               split.stage_layers({pp, split.chunks() / pp}, pp - 1));
  return true;
}

// The chunks are equal once the embedding, the loss or both count as a layer.
bool add_counted_ends(Flags& flags, const Split& split) {
  std::vector<int> layers = split.layers;
  const int full = std::ranges::max(layers);
  const bool embedding = layers.front() == full - 1;
  const bool loss = layers.back() == full - 1;
  if (embedding) ++layers.front();
  if (loss) ++layers.back();
  if (!all_equal(layers)) return false;
  flags.add_if(embedding, "--account-for-embedding-in-pipeline-split");
  flags.add_if(loss, "--account-for-loss-in-pipeline-split");
  return true;
}

}  // namespace

void add_split_flags(Flags& flags, const Model& model, const Split& split, int pp) {
  const bool regular =
      split.chunks() % pp == 0 && (model.mtp_layers == 0 || split.mtp_chunk == split.chunks() - 1);
  if (regular && (all_equal(split.layers) || add_end_stages(flags, split, pp) ||
                  add_counted_ends(flags, split))) {
    flags.add_if(split.chunks() > pp, "--num-virtual-stages-per-pipeline-rank",
                 split.chunks() / pp);
  } else {
    flags.add("--pipeline-model-parallel-layout", format_split(split, model));
  }
}

}  // namespace autotune
