#pragma once

// The keys of a config that say how its layers differ. While a config is read, model.layer_types
// has one entry for each layer, or none. fold_layers() then finds the shortest way to say the same.

#include <functional>
#include <span>
#include <vector>

#include "src/job/hf/config_map.h"

namespace autotune {

using LayerTest = std::function<bool(int layer)>;

LayerType& layer_at(Model& model, int layer);

// A list's entry for each layer. It may go on for the MTP layers.
std::vector<Value> items_by_layer(const Config& config, std::string_view key, const Model& model);

// Whether each layer has `word` in the list under `key`, or else `otherwise`. `other` is the only
// other word that the list may have.
LayerTest layers_with(const Config& config, std::string_view key, std::string_view word,
                      std::string_view other, const Model& model, LayerTest otherwise);
// The same for a list of 1 and 0.
LayerTest flagged_layers(const Config& config, std::string_view key, const Model& model,
                         LayerTest otherwise);
// Whether a list of indices has the layer.
LayerTest listed_layers(const Value& list);
LayerTest all_but_every(int period);

// Each takes layer_types if the config has them. Returns which layers slide.
LayerTest read_windows(const Config& config, const LayerTest& slides, Model& model);
void read_periodic_windows(const Config& config, int period, Model& model);

void set_windows(const LayerTest& slides, Model& model);
void set_experts(const LayerTest& has_experts, Model& model);

// mlp_layer_types, or else a list in moe_layer_freq, or else all but the first `dense`.
LayerTest layers_with_experts(const Config& config, int dense, const Model& model);

// transformers' own way to give single layers other sizes.
void read_per_layer_config(const Config& config, Model& model);

void fold_layers(Model& model);

}  // namespace autotune
