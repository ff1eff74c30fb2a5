#pragma once

// A model, lowered: towers of layers, each of which is a list of blocks. All that prices or checks
// a model reads this, and none of it knows how many kinds of block or layer there are.

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/core/transformers.h"
#include "model/layers/block.h"

namespace autotune {

// The layers that read the same tokens, in running order.
struct Tower {
  int (*tokens)(const Training&);  // of one sequence
  int width = 0;
  std::vector<int> layers;  // each in Towers::kinds
  int patches = 1;          // that it works on for each of those tokens

  [[nodiscard]] int length(const Training& training) const { return tokens(training) * patches; }
};

// All layers that have it share its operators and prices.
struct Block {
  const BlockKind* kind;
  Model sizes;  // the model's, or other ones
  int tower = 0;

  [[nodiscard]] bool reads_images() const { return is(Part::vision) || is(Part::projector); }
  [[nodiscard]] bool is(Part part) const { return kind->part == part; }
  [[nodiscard]] bool is(Cache cache) const {
    return kind->cache == cache ||
           (kind->cache == Cache::compressed && (cache == Cache::tokens || cache == Cache::window));
  }
};

// Only the body counts in model.layers. An encoder is a tower before the decoder.
enum class Place { embedding, body, mtp, head, encoder, encoder_end };

struct LayerKind {
  Place place = Place::body;
  std::vector<int> blocks;  // each in Towers::blocks, in running order

  [[nodiscard]] bool in_body() const { return place == Place::body; }
  [[nodiscard]] bool in_encoder() const { return place >= Place::encoder; }
};

// How many layers of each kind.
using LayerCounts = std::span<const int>;

struct Towers {
  explicit Towers(const Model& model);

  std::vector<Block> blocks;
  std::vector<LayerKind> kinds;
  std::vector<Tower> list;  // the decoder is the last
  Family family;
  bool joins_blocks = false;  // a sharder gathers a layer's mixer together with its MLP

  [[nodiscard]] const Tower& decoder() const { return list.back(); }
  // The kind of one of the decoder's layers, or of its ends.
  [[nodiscard]] const LayerKind& layer(int index) const { return kinds[decoder().layers[index]]; }
  [[nodiscard]] int kind_at(Place place) const {
    return static_cast<int>(std::ranges::find(kinds, place, &LayerKind::place) - kinds.begin());
  }
  [[nodiscard]] const Tower& tower_of(const LayerKind& kind) const {
    return list[blocks[kind.blocks.front()].tower];
  }

  // The first block that is of a Part or has a Cache; -1 if none.
  [[nodiscard]] int find(auto what) const {
    const auto at =
        std::ranges::find_if(blocks, [what](const Block& each) { return each.is(what); });
    return at == blocks.end() ? -1 : static_cast<int>(at - blocks.begin());
  }
  [[nodiscard]] bool has(auto what) const { return find(what) >= 0; }
  [[nodiscard]] bool has_matrix(Matrix matrix, int index) const;

  // Visits the model's own sizes, and then those of the decoder's blocks if they may differ.
  void for_each_sizes(const Model& model, auto visit) const {
    visit(model);
    if (model.layer_types.empty()) return;
    for (const Block& block : blocks) {
      const bool typed = block.is(Part::mixer) || block.is(Part::mlp);
      if (typed && block.tower + 1 == std::ssize(list)) visit(block.sizes);
    }
  }

  // Of the whole model. The head runs again, with its loss, for each MTP layer.
  [[nodiscard]] std::vector<int> counts(int mtp_layers) const;
  // How often these layers have the block.
  [[nodiscard]] int occurrences(int block, LayerCounts layers) const {
    int times = 0;
    for (std::size_t kind = 0; kind < kinds.size(); ++kind)
      times += layers[kind] * static_cast<int>(std::ranges::count(kinds[kind].blocks, block));
    return times;
  }

  // The kind of block whose kernels no measurement covers, in words; empty if none.
  [[nodiscard]] std::string_view untimed() const;

  // The Trainer recomputes every n-th layer. Returns the n that costs what recomputing the first
  // `layers` does, or 0 if there is none.
  [[nodiscard]] int recompute_stride(int layers) const;
};

// What model.block_pattern may hold: "*M-E", and "* (attention)" for each.
std::string block_letters();
std::vector<std::string> explained_block_letters();

}  // namespace autotune
