#include "src/job/hf/layers.h"

#include <algorithm>
#include <set>
#include <utility>

#include "model/layers/layer_types.h"

namespace autotune {
namespace {

LayerTest test_of(std::vector<bool> answers) {
  return [answers = std::move(answers)](int layer) { return answers.at(layer); };
}

template <class Member>
void drop_if_same(std::optional<Member>& own, Member whole) {
  if (own == whole) own.reset();
}

void drop_repeats(const Model& model, LayerType& type) {
  drop_if_same(type.heads, model.heads);
  drop_if_same(type.kv_heads, model.kv_heads);
  drop_if_same(type.head_dim, model.head_dim);
  drop_if_same(type.ffn_hidden, model.ffn_hidden);
  drop_if_same(type.compress_ratio, model.compress_ratio);
  drop_if_same(type.keys_as_values, model.keys_as_values);
  drop_if_same(type.sliding_window, model.sliding_window);
  drop_if_same(type.index_top_k, model.index_top_k);
  drop_if_same(type.attention_sinks, model.attention_sinks);
  drop_if_same(type.qk_norm, model.qk_norm);
  if (type.mlp == mlp_of(model, {})) type.mlp = LayerMlp::automatic;
}

// Sets full_attention_every and dense_layers, if those say all that the layers do.
bool fits_plain_keys(const std::vector<LayerType>& layers, Model& model) {
  const bool linear = model.linear_value_heads > 0;
  const bool windows = model.sliding_window > 0;
  const auto before = [&layers](auto stops) {
    return static_cast<int>(std::ranges::find_if(layers, stops) - layers.begin());
  };
  const int dense = before([](const LayerType& type) { return type.mlp != LayerMlp::dense; });
  const int period = 1 + before([linear](const LayerType& type) {
                       return linear ? type.mixer != LayerMixer::linear : type.sliding_window == 0;
                     });
  for (int layer = 0; layer < model.layers; ++layer) {
    const bool full = (layer + 1) % period == 0;
    LayerType plain;
    if (layer < dense) plain.mlp = LayerMlp::dense;
    if (linear && !full) plain.mixer = LayerMixer::linear;
    if (windows && full) plain.sliding_window = 0;
    if (layers[layer] != plain) return false;
  }
  model.dense_layers = dense;
  model.full_attention_every = period <= model.layers ? period : 0;
  return true;
}

std::vector<int> shortest_period(std::vector<int> pattern) {
  auto repeated = pattern.begin() + 1;
  while (!std::equal(repeated, pattern.end(), pattern.begin())) ++repeated;
  pattern.erase(repeated, pattern.end());
  return pattern;
}

}  // namespace

LayerType& layer_at(Model& model, int layer) {
  model.layer_types.resize(model.layers);
  return model.layer_types.at(layer);
}

std::vector<Value> items_by_layer(const Config& config, std::string_view key, const Model& model) {
  const Value list = config.at(key);
  std::vector<Value> items = list.items();
  const auto more = std::ssize(items) - model.layers;
  if (more < 0 || more > config.count("num_nextn_predict_layers")) {
    list.refuse(
        fmt::format("has {} entries for {} layers; give one for each", items.size(), model.layers));
  }
  items.erase(items.begin() + model.layers, items.end());
  return items;
}

LayerTest layers_with(const Config& config, std::string_view key, std::string_view word,
                      std::string_view other, const Model& model, LayerTest otherwise) {
  if (!config.find(key)) return otherwise;
  std::vector<bool> answers;
  for (const Value& item : config.at(key).items())
    answers.push_back(item.word(words(other, word)) == 1);
  answers.resize(items_by_layer(config, key, model).size());
  return test_of(std::move(answers));
}

LayerTest flagged_layers(const Config& config, std::string_view key, const Model& model,
                         LayerTest otherwise) {
  if (!config.find(key)) return otherwise;
  std::vector<bool> answers;
  for (const Value& item : items_by_layer(config, key, model))
    answers.push_back(item.integer({0, 1}) == 1);
  return test_of(std::move(answers));
}

LayerTest listed_layers(const Value& list) {
  std::set<int> layers;
  for (const Value& item : list.items()) layers.insert(item.integer(kAnyCount));
  return [layers = std::move(layers)](int layer) { return layers.contains(layer); };
}

LayerTest all_but_every(int period) {
  return [period](int layer) { return (layer + 1) % period != 0; };
}

LayerTest read_windows(const Config& config, const LayerTest& slides, Model& model) {
  LayerTest stated =
      layers_with(config, "layer_types", "sliding_attention", "full_attention", model, slides);
  config.copy("sliding_window", "sliding_window");
  set_windows(stated, model);
  return stated;
}

void read_periodic_windows(const Config& config, int period, Model& model) {
  read_windows(config, all_but_every(period), model);
}

void set_windows(const LayerTest& slides, Model& model) {
  bool any = false;
  for (int layer = 0; layer < model.layers; ++layer) {
    any = any || slides(layer);
    if (!slides(layer)) layer_at(model, layer).sliding_window = 0;
  }
  if (!any) model.sliding_window = 0;
}

void set_experts(const LayerTest& has_experts, Model& model) {
  for (int layer = 0; layer < model.layers; ++layer)
    layer_at(model, layer).mlp = has_experts(layer) ? LayerMlp::automatic : LayerMlp::dense;
}

// transformers ignores a number in moe_layer_freq, and DeepSeek's own code does not.
LayerTest layers_with_experts(const Config& config, int dense, const Model& model) {
  LayerTest usual = [dense](int layer) { return layer >= dense; };
  if (const std::optional<Value> step = config.find("moe_layer_freq")) {
    if (step->node().is_list()) {
      usual = flagged_layers(config, "moe_layer_freq", model, usual);
    } else if (step->integer(kAnyCount) != 1) {
      step->refuse(
          "is not supported: libraries read it differently; list a 1 or a 0 for each layer");
    }
  }
  return layers_with(config, "mlp_layer_types", "sparse", "dense", model, usual);
}

void read_per_layer_config(const Config& config, Model& model) {
  const std::optional<Value> layers = config.find("per_layer_config");
  if (!layers) return;
  for (const DocNode& entry : layers->node().children) {
    const Value sizes = layers->entry(entry);
    std::string digits = entry.key;  // which transformers pads with zeros
    while (digits.size() > 1 && digits.front() == '0') digits.erase(0, 1);
    const DocNode index{.kind = DocNode::Kind::scalar, .text = digits, .place = entry.place};
    LayerType& type = layer_at(model, Value(index, layers->key()).integer({0, model.layers - 1.0}));
    for (const DocNode& child : entry.children) {
      const Value size = sizes.entry(child);
      std::optional<int>* member = child.key == "head_dim"              ? &type.head_dim
                                   : child.key == "num_attention_heads" ? &type.heads
                                   : child.key == "num_key_value_heads" ? &type.kv_heads
                                                                        : nullptr;
      if (member == nullptr) size.refuse("is not supported: only the heads may differ by layer");
      *member = size.integer(kAnyCount);
    }
  }
}

void fold_layers(Model& model) {
  std::vector<LayerType> layers = std::exchange(model.layer_types, {});
  if (layers.empty()) return;
  for (LayerType& type : layers) drop_repeats(model, type);
  if (fits_plain_keys(layers, model)) return;
  std::vector<int> pattern;
  for (const LayerType& type : layers) {
    const auto same = std::ranges::find(model.layer_types, type);
    pattern.push_back(static_cast<int>(same - model.layer_types.begin()));
    if (same == model.layer_types.end()) model.layer_types.push_back(type);
  }
  model.layer_pattern = shortest_period(std::move(pattern));
}

}  // namespace autotune
