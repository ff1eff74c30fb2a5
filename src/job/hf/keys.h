#pragma once

// The keys that several families of config.json share.

#include <initializer_list>

#include "src/job/hf/config_map.h"

namespace autotune {

// The keys that every family but GPT-2 and Nemotron-H shares.
void read_decoder(const Config& config, Model& model);

// After the rotary scaling has been read.
void read_context_length(const Config& config, bool states_scaled, Model& model);

// For a key that changes the mathematics in a way that Model cannot hold.
void keep_in_config(std::string_view key, Model& model);
void keep_unless(const Config& config, std::string_view key, double usual, Model& model);

void read_activation(const Value& name, Model& model);
void read_dropout(const Config& config, std::string_view attention,
                  std::initializer_list<std::string_view> hidden, Model& model);
void read_attention_bias(const Config& config);

// transformers reads the number of experts under several names, and saves it under one of them.
void read_experts(const Config& config, std::string_view usual_key);
void read_grouped_router(const Config& config, Model& model);

}  // namespace autotune
