#include "src/job/hf/vision.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/text/text.h"

namespace autotune {
namespace {

// A config's vision_config, beside the whole and the decoder's width.
struct TowerConfig {
  const Config& outer;
  const Config& own;
  int decoder;

  [[nodiscard]] int size(std::string_view key, double most = 1 << 15) const {
    return own.at(key).integer({1, most});
  }
  [[nodiscard]] int squared(std::string_view key, double most = 32) const {
    return size(key, most) * size(key, most);
  }
  [[nodiscard]] int pixels() const { return kChannels * squared("patch_size", 128); }
  [[nodiscard]] int patches() const {
    const int side = size("image_size") / size("patch_size");
    return side * side;
  }
  [[nodiscard]] Vision sizes(std::string_view layers = "num_hidden_layers",
                             std::string_view heads = "num_attention_heads") const {
    return {.layers = size(layers),
            .hidden = size("hidden_size"),
            .ffn_hidden = size("intermediate_size", 1 << 20),
            .heads = size(heads),
            .patch_inputs = pixels()};
  }

  static constexpr int kChannels = 3;
};

Vision qwen_tower(const TowerConfig& config) {
  Vision vision = config.sizes("depth", "num_heads");
  vision.patch_inputs *= config.size("temporal_patch_size", 16);
  vision.merge = config.squared("spatial_merge_size");
  vision.joined_qkv = vision.rotary = true;
  const int merged = vision.merge * vision.hidden;
  vision.projector = {{merged, merged}, {merged, config.size("out_hidden_size")}};
  vision.projector_other_parameters = merged + vision.projector.back().outputs;
  return vision;
}

Vision qwen3_5_tower(const TowerConfig& config) {
  Vision vision = qwen_tower(config);
  vision.positions = config.size("num_position_embeddings");
  vision.other_parameters = vision.hidden;
  vision.projector_other_parameters += 2 * vision.hidden;
  return vision;
}

// The further projectors normalize merged patches.
Vision qwen3_vl_tower(const TowerConfig& config) {
  Vision vision = qwen3_5_tower(config);
  const std::optional<Value> layers = config.own.find("deepstack_visual_indexes");
  const int further =
      layers ? std::min(vision.layers, static_cast<int>(layers->items().size())) : 0;
  vision.projectors += further;
  vision.projector_other_parameters +=
      further * (3 * vision.projector.front().inputs + vision.projector.back().outputs);
  return vision;
}

Vision qwen2_5_vl_tower(const TowerConfig& config) {
  Vision vision = qwen_tower(config);
  vision.norm = Norm::rms;
  vision.gated_mlp = true;
  vision.projector_other_parameters += vision.hidden;
  const int side = config.size("window_size", 1 << 10) / config.size("patch_size");
  const auto full = static_cast<int>(config.own.at("fullatt_block_indexes").items().size());
  vision.window = side * side;
  vision.full_attention_every = full > 0 ? std::max(1, vision.layers / full) : 0;
  return vision;
}

// SigLIP. Its pooling head is one more layer with a learned query, and only one norm.
Vision gemma3_tower(const TowerConfig& config) {
  Vision vision = config.sizes();
  const int hidden = vision.hidden;
  const int tokens = config.outer.count("mm_tokens_per_image");
  vision.positions = config.patches();
  vision.merge = std::max(1, vision.positions / (tokens > 0 ? tokens : 256));
  const long long head =
      4LL * hidden * hidden + 2LL * hidden * vision.ffn_hidden + 8LL * hidden + vision.ffn_hidden;
  vision.other_parameters =
      3 * hidden +
      (config.own.is_on("vision_use_head") ? static_cast<int>(std::min(head, 1LL << 30)) : 0);
  vision.projector = {{hidden, config.decoder}};
  vision.projector_other_parameters = hidden;
  return vision;
}

Vision gemma4_tower(const TowerConfig& config) {
  if (const auto audio = config.outer.find("audio_config"))
    audio->refuse("is not supported: an audio tower is not modelled");
  Vision vision = config.sizes();
  if (config.size("num_key_value_heads") != vision.heads)
    config.own.at("num_key_value_heads")
        .refuse("is not supported: a vision tower is modelled with a KV head for each head");
  vision.head_dim = config.size("head_dim");
  vision.merge = config.squared("pooling_kernel_size");
  vision.positions = 2 * config.size("position_embedding_size");  // rows and columns
  vision.norm = Norm::rms;
  vision.bias = false;
  vision.gated_mlp = vision.rotary = vision.qk_norm = vision.post_norms = true;
  vision.projector = {{vision.hidden, config.decoder}};
  return vision;
}

Vision llama4_tower(const TowerConfig& config) {
  Vision vision = config.sizes();
  const double ratio = config.own.at("pixel_shuffle_ratio").number({0.1, 1});
  const int inner = config.size("projector_output_dim");
  vision.merge = static_cast<int>(std::lround(1 / ratio / ratio));
  vision.positions = config.patches() + 1;
  vision.rotary = true;
  vision.other_parameters = 5 * vision.hidden;  // a class token, and two norms
  vision.projector = {{vision.ffn_hidden, config.size("projector_input_dim")},
                      {inner, inner},
                      {config.size("vision_output_dim"), config.decoder}};
  return vision;
}

Vision pixtral_tower(const TowerConfig& config) {
  Vision vision = config.sizes();
  const int side = config.outer.find("spatial_merge_size")
                       ? config.outer.count("spatial_merge_size", {1, 32})
                       : 2;
  vision.merge = side * side;
  vision.norm = Norm::rms;
  vision.bias = false;
  vision.gated_mlp = vision.rotary = true;
  vision.other_parameters = vision.hidden;
  vision.projector = {{vision.merge * vision.hidden, vision.hidden},
                      {vision.hidden, config.decoder},
                      {config.decoder, config.decoder}};
  vision.projector_other_parameters =
      vision.hidden + (config.outer.is_on("multimodal_projector_bias") ? 2 * config.decoder : 0);
  return vision;
}

// Moonshot's own configs have their sizes under other names than transformers saves.
Vision kimi_tower(const TowerConfig& config) {
  const auto size = [&config](const std::string& prefix, const std::string& key) {
    return config.size(config.own.find(prefix + key) ? prefix + key : key);
  };
  Vision vision{.layers = size("vt_", "num_hidden_layers"),
                .hidden = size("vt_", "hidden_size"),
                .ffn_hidden = size("vt_", "intermediate_size"),
                .heads = size("vt_", "num_attention_heads"),
                .patch_inputs = config.pixels()};
  for (const Value& side : config.own.at("merge_kernel_size").items())
    vision.merge = std::min(vision.merge * side.integer({1, 32}), 1 << 10);
  const int merged = vision.merge * vision.hidden;
  vision.positions = size("init_", "pos_emb_height") * size("init_", "pos_emb_width");
  vision.rotary = true;
  vision.other_parameters = 3 * vision.hidden;
  vision.projector = {{merged, merged}, {merged, config.decoder}};
  vision.projector_other_parameters = 2 * vision.hidden + merged + config.decoder;
  return vision;
}

Vision minimax_tower(const TowerConfig& config) {
  Vision vision = config.sizes();
  const int given = config.outer.count("projector_hidden_size", {0, 1 << 15});
  const int inner = given > 0 ? given : config.decoder;
  vision.patch_inputs *= config.size("temporal_patch_size", 16);
  vision.merge = config.squared("spatial_merge_size");
  vision.rotary = true;
  vision.other_parameters = 2 * vision.hidden;
  vision.projector = {{vision.hidden, inner},
                      {inner, config.decoder},
                      {vision.merge * config.decoder, inner},
                      {inner, config.decoder}};
  vision.projector_other_parameters = 2 * (inner + config.decoder);
  return vision;
}

struct TowerFamily {
  std::string_view model_type;
  Vision (*read)(const TowerConfig&);
  std::string_view defaults;  // of its config class in transformers 5
};

constexpr std::string_view kQwen3Tower =
    "{depth: 27, hidden_size: 1152, intermediate_size: 4304, num_heads: 16, patch_size: 16, "
    "spatial_merge_size: 2,"
    " temporal_patch_size: 2, out_hidden_size: 3584, num_position_embeddings: 2304, "
    "deepstack_visual_indexes: [8, 16, 24]}";

constexpr auto kTowerFamilies = std::to_array<TowerFamily>({
    {"gemma3", gemma3_tower,
     "{num_hidden_layers: 12, hidden_size: 768, intermediate_size: 3072, num_attention_heads: 12, "
     "image_size: 224, patch_size: 16, vision_use_head: true}"},
    {"gemma4", gemma4_tower,
     "{num_hidden_layers: 16, hidden_size: 768, intermediate_size: 3072, num_attention_heads: 12, "
     "num_key_value_heads: 12, head_dim: 64,"
     " patch_size: 16, pooling_kernel_size: 3, position_embedding_size: 10240}"},
    {"kimi_k25", kimi_tower,
     "{num_hidden_layers: 27, hidden_size: 1152, intermediate_size: 4304, num_attention_heads: 16, "
     "patch_size: 14, pos_emb_height: 64,"
     " pos_emb_width: 64, merge_kernel_size: [2, 2]}"},
    {"llama4", llama4_tower,
     "{num_hidden_layers: 34, hidden_size: 768, intermediate_size: 5632, num_attention_heads: 16, "
     "image_size: 448, patch_size: 14,"
     " pixel_shuffle_ratio: 0.5, projector_input_dim: 4096, projector_output_dim: 4096, "
     "vision_output_dim: 7680}"},
    {"minimax_m3_vl", minimax_tower,
     "{num_hidden_layers: 32, hidden_size: 1280, intermediate_size: 5120, num_attention_heads: 16, "
     "patch_size: 14, temporal_patch_size: 2, spatial_merge_size: 2}"},
    {"mistral3", pixtral_tower,
     "{num_hidden_layers: 24, hidden_size: 1024, intermediate_size: 4096, num_attention_heads: 16, "
     "patch_size: 14}"},
    {"qwen2_5_vl", qwen2_5_vl_tower,
     "{depth: 32, hidden_size: 3584, intermediate_size: 3420, num_heads: 16, patch_size: 14, "
     "spatial_merge_size: 2, temporal_patch_size: 2,"
     " out_hidden_size: 3584, window_size: 112, fullatt_block_indexes: [7, 15, 23, 31]}"},
    {"qwen3_5", qwen3_5_tower, kQwen3Tower},
    {"qwen3_5_moe", qwen3_5_tower, kQwen3Tower},
    {"qwen3_vl", qwen3_vl_tower, kQwen3Tower},
    {"qwen3_vl_moe", qwen3_vl_tower, kQwen3Tower},
});

// Of these, AutoModelForCausalLM builds the decoder alone.
constexpr std::array kTextByDefault{"llama4", "qwen3_5", "qwen3_5_moe"};

bool names_a_text_class(const Config& config) {
  const std::optional<Value> classes = config.find("architectures");
  const Value type = config.at("model_type");
  if (!classes)
    return std::ranges::any_of(kTextByDefault, [&type](const char* each) { return type.is(each); });
  return std::ranges::any_of(classes->items(), [](const Value& each) {
    return lower_case(each.text()).ends_with("forcausallm");
  });
}

}  // namespace

void read_vision(const Config& config, Model& model) {
  const Value type = config.at("model_type");
  const auto* family = std::ranges::find_if(
      kTowerFamilies, [&type](const TowerFamily& each) { return type.is(each.model_type); });
  std::optional<Config> own = config.inner("vision_config", model);
  if (family == kTowerFamilies.end() && own && !names_a_text_class(config))
    config.at("vision_config")
        .refuse("is a vision tower that autotune cannot read; describe it under model.vision");
  // Gemma 4 alone builds no tower unless its config has one.
  if (family == kTowerFamilies.end() || names_a_text_class(config) ||
      (!own && family->read == gemma4_tower))
    return;
  if (!own) own.emplace(DocNode{.kind = DocNode::Kind::map}, model);
  own->add_defaults(family->defaults);
  model.vision = family->read({config, *own, model.hidden});
}

}  // namespace autotune
