#pragma once

// The keys that several families of config.json share.

#include <functional>
#include <initializer_list>

#include "src/job/hf/config_map.h"

namespace autotune {

// The keys that every family but GPT-2 and Nemotron-H shares.
void read_decoder(const Config& config, Model& model);

// After the rotary scaling has been read.
void read_context_length(const Config& config, bool states_scaled, Model& model);

// For a key that changes the mathematics in a way that Model cannot hold.
void keep_in_config(std::string_view key, Model& model);

void read_activation(const Value& name, Model& model);
void read_dropout(const Config& config, std::string_view attention,
                  std::initializer_list<std::string_view> hidden, Model& model);
void read_attention_bias(const Config& config);

// Takes which layers are of the type `local` from layer_types, or else from `is_local`, and fits
// the one pattern that Model has: every n-th layer has full attention. False if all have it.
bool read_layer_types(const Config& config, std::string_view local,
                      const std::function<bool(int)>& is_local, Model& model);
void read_windows(const Config& config, const std::function<bool(int)>& slides, Model& model);
void read_periodic_windows(const Config& config, int period, Model& model);

// transformers reads the number of experts under several names, and saves it under one of them.
void read_experts(const Config& config, std::string_view usual_key);
void require_experts_in_every_layer(const Config& config, std::string_view key);

}  // namespace autotune
