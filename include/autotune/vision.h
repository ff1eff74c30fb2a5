#pragma once

#include <vector>

namespace autotune {

enum class Norm { rms, layer, weightless };  // the last is a LayerNorm with no parameters

struct Projection {
  int inputs = 0;
  int outputs = 0;

  bool operator==(const Projection&) const = default;
};

// A transformer over an image's patches, and the projector that turns its output into the decoder's
// tokens. Each field is the key of the same name under model.vision.
struct Vision {
  int layers = 0;  // 0: the model has no such tower
  int hidden = 0;
  int ffn_hidden = 0;
  int heads = 0;
  int head_dim = 0;      // 0: hidden / heads
  int patch_inputs = 0;  // channels times frames times pixels
  int merge = 1;         // patches for each of the decoder's tokens
  int positions = 0;     // rows of a learned table
  Norm norm = Norm::layer;
  bool gated_mlp = false;
  bool bias = true;         // in every linear layer of the tower's layers
  bool joined_qkv = false;  // one projection, and not three
  bool rotary = false;
  bool qk_norm = false;
  bool post_norms = false;
  int window = 0;                // patches that attend to each other; 0: the whole image's
  int full_attention_every = 0;  // every n-th layer has no window; 0: none
  int other_parameters = 0;      // outside the layers: norms, a bias, a class token

  std::vector<Projection> projector;
  int projectors = 1;                  // copies of it, of which all but one read an earlier layer
  int projector_other_parameters = 0;  // the norms and biases of them all

  bool operator==(const Vision&) const = default;
};

}  // namespace autotune
