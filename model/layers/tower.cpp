#include "model/layers/tower.h"

#include <map>
#include <utility>

#include "model/core/quantities.h"
#include "model/layers/blocks/traced.h"
#include "model/layers/blocks/vision.h"
#include "model/layers/layer_types.h"

namespace autotune {
namespace {

struct Lettered {
  char letter;
  const BlockKind* kind;
  std::string_view words;
};

constexpr Lettered kLetters[] = {{'*', &kAttention, "attention"},
                                 {'M', &kMamba, "Mamba"},
                                 {'-', &kMlp, "MLP"},
                                 {'E', &kMoe, "experts"}};

// Blocks and kinds are listed in the order in which their costs are summed.
class Lowering {
 public:
  Lowering(const Model& model, Towers& towers) : model_(model), towers_(towers) {}

  int block(const BlockKind& kind) { return block(kind, {}); }

  // Types that give a block the same sizes share it.
  int block(const BlockKind& kind, const LayerType& type) {
    Block added{&kind, sizes_of(model_, type)};
    added.sizes.quantization = {};
    if (!added.is(Cache::window)) added.sizes.sliding_window = 0;
    std::vector<Block>& blocks = towers_.blocks;
    const auto same = std::ranges::find_if(blocks, [&added](const Block& each) {
      return each.kind == added.kind && each.sizes == added.sizes;
    });
    if (same != blocks.end()) return static_cast<int>(same - blocks.begin());
    blocks.push_back(std::move(added));
    return static_cast<int>(blocks.size()) - 1;
  }

  int kind(Place place, std::vector<int> blocks) {
    towers_.kinds.push_back({place, std::move(blocks)});
    return static_cast<int>(towers_.kinds.size()) - 1;
  }

  std::vector<int> layers() {
    if (!model_.block_pattern.empty()) return lettered_layers();
    return model_.layer_types.empty() ? paired_layers() : typed_layers();
  }

  // It is like the model's last layer. Where that is a single block, it is a usual layer.
  std::vector<int> mtp_blocks() {
    if (model_.block_pattern.empty()) return towers_.layer(model_.layers - 1).blocks;
    const int mixer = block(attention(model_));
    return {mixer, block(model_.experts > 0 ? kMoe : kMlp)};
  }

 private:
  // Each layer is one block, by its letter.
  std::vector<int> lettered_layers() {
    const std::string& pattern = model_.block_pattern;
    std::map<char, int> blocks;
    for (const auto& [letter, each, words] : kLetters) {
      if (pattern.find(letter) != std::string::npos)
        blocks[letter] = block(each == &kAttention ? attention(model_) : *each);
    }
    std::map<char, int> kinds;
    for (const char letter : "-ME" + block_letters()) {
      if (blocks.contains(letter) && !kinds.contains(letter))
        kinds[letter] = kind(Place::body, {blocks[letter]});
    }
    std::vector<int> layers(model_.layers);
    for (int i = 0; i < model_.layers; ++i) layers[i] = kinds[pattern[i % pattern.size()]];
    return layers;
  }

  // Each layer is a mixer, and then an MLP or experts. There is a kind for each pair of them.
  std::vector<int> paired_layers() {
    const bool has_local = model_.sliding_window > 0 || model_.linear_value_heads > 0;
    const int every = has_local ? model_.full_attention_every : 1;
    const int dense = model_.experts > 0 ? model_.dense_layers : model_.layers;
    std::vector<int> mixers;
    std::vector<int> mlps;
    if (every > 0 && every <= model_.layers) mixers.push_back(block(attention(model_)));
    if (every != 1)
      mixers.push_back(block(model_.sliding_window > 0 ? windowed(model_) : kDeltaNet));
    if (dense > 0) mlps.push_back(block(kMlp));
    if (dense < model_.layers) mlps.push_back(block(kMoe));

    const std::size_t first = towers_.kinds.size();
    for (const int mlp : mlps) {
      for (const int mixer : mixers) kind(Place::body, {mixer, mlp});
    }
    std::vector<int> layers(model_.layers);
    for (int i = 0; i < model_.layers; ++i) {
      const std::size_t mixer = every > 0 && (i + 1) % every == 0 ? 0 : mixers.size() - 1;
      layers[i] =
          static_cast<int>(first + (i < dense ? 0 : mlps.size() - 1) * mixers.size() + mixer);
    }
    towers_.joins_blocks = !towers_.has(Cache::state);
    return layers;
  }

  // Each layer has the blocks of its type. A type that no layer has gets none.
  std::vector<int> typed_layers() {
    std::vector<int> layers(model_.layers);
    std::map<int, std::vector<int>> blocks;  // by type
    for (int i = 0; i < model_.layers; ++i) blocks[layers[i] = type_index(model_, i)];
    for (auto& [index, own] : blocks) add_mixer(model_.layer_types[index], own);
    std::map<int, int> kinds;
    for (auto& [index, own] : blocks) {
      const LayerType& type = model_.layer_types[index];
      const LayerMlp mlp = mlp_of(model_, type);
      if (mlp == LayerMlp::dense) own.push_back(block(kMlp, {.ffn_hidden = type.ffn_hidden}));
      if (mlp == LayerMlp::experts) own.push_back(block(kMoe));
      kinds[index] = kind(Place::body, own);
    }
    for (int& layer : layers) layer = kinds[layer];
    return layers;
  }

  void add_mixer(LayerType type, std::vector<int>& layer) {
    if (type.mixer == LayerMixer::linear) layer.push_back(block(kDeltaNet));
    if (type.mixer != LayerMixer::attention) return;
    type.ffn_hidden.reset();
    const Model sizes = sizes_of(model_, type);
    layer.push_back(block(sizes.sliding_window > 0 ? windowed(sizes) : attention(sizes), type));
  }

  static const BlockKind& attention(const Model& sizes) {
    return sizes.index_top_k > 0 ? kSparseAttention : kAttention;
  }

  static const BlockKind& windowed(const Model& sizes) {
    if (sizes.output_lora_rank == 0) return kWindowedAttention;
    return sizes.compress_ratio > 0 ? kCompressedAttention : kSharedKeyAttention;
  }

  const Model& model_;
  Towers& towers_;
};

}  // namespace

std::string block_letters() {
  std::string letters;
  for (const Lettered& each : kLetters) letters += each.letter;
  return letters;
}

std::vector<std::string> explained_block_letters() {
  std::vector<std::string> all;
  for (const Lettered& each : kLetters)
    all.push_back(each.letter + (" (" + std::string(each.words) + ')'));
  return all;
}

Towers::Towers(const Model& model) : family(family_of(model)) {
  if (!model.traced.empty()) {
    lower_traced(model, *this);
    return;
  }
  constexpr std::size_t kUsualBlocks = 7;
  blocks.reserve(kUsualBlocks);
  Lowering lower(model, *this);
  const int embedding = lower.block(kEmbedding);
  lower.kind(Place::embedding, {embedding});
  list.push_back({[](const Training& training) { return training.seq_len; },
                  model.hidden * model.residual_streams, lower.layers()});
  if (model.mtp_layers > 0 && model.layers > 0) {
    std::vector<int> mtp = lower.mtp_blocks();
    mtp.insert(mtp.begin(), {lower.block(kMtpMerge), embedding});
    lower.kind(Place::mtp, mtp);
  }
  lower.kind(Place::head, {lower.block(kHead)});
  if (model.vision.layers > 0) add_vision_tower(model.vision, *this);
}

bool Towers::has_matrix(Matrix matrix, int index) const {
  const auto has_it = [&](int at) {
    const auto& [kind, sizes, tower] = blocks[at];
    return kind->matrices != nullptr && (kind->matrices(sizes) & matrix_bits(matrix)) != 0;
  };
  return std::ranges::any_of(layer(index).blocks, has_it) ||
         (index + 1 == std::ssize(decoder().layers) && has_it(find(Part::head)));
}

std::vector<int> Towers::counts(int mtp_layers) const {
  std::vector<int> counts(kinds.size());
  for (const Tower& tower : list) {
    for (const int kind : tower.layers) ++counts[kind];
  }
  counts[kind_at(Place::embedding)] = 1;
  if (mtp_layers > 0) counts[kind_at(Place::mtp)] = mtp_layers;
  counts[kind_at(Place::head)] = 1 + mtp_layers;
  return counts;
}

std::string_view Towers::untimed() const {
  std::string_view name;
  for (const Block& block : blocks) name = block.kind->untimed.empty() ? name : block.kind->untimed;
  return name;
}

// Any layers will do if all are alike, but for the last: it would be rebuilt beside all the others.
int Towers::recompute_stride(int layers) const {
  const std::vector<int>& body = decoder().layers;
  const auto all = static_cast<int>(body.size());
  if (layers == 0 || layers >= all) return 1;
  if (std::ranges::count(body, body.front()) < all) return 0;
  for (int stride = 2; stride <= all; ++stride) {
    if (ceil_div(all, stride) == layers && (all - 1) % stride != 0) return stride;
  }
  return 0;
}

}  // namespace autotune
