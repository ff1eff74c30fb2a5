#pragma once

#include <string>
#include <vector>

namespace autotune {

// `automatic` is the checkpoint's, or else 16 bits.
enum class WeightPrecision { automatic, bf16, fp16, fp8, int8, int4, mxfp4, nvfp4 };
enum class KvPrecision { automatic, bf16, fp16, fp8, int8, int4 };

// The linear layers that a checkpoint may quantize. Routers and the embedding never are.
enum class Matrix {
  expert_fc1,
  expert_fc2,
  fc1,
  fc2,
  shared_fc1,
  shared_fc2,
  qkv,
  q_down,
  kv_down,
  q_up,
  kv_up,
  indexer,
  attention_output,
  mixer_in,
  mixer_out,
  expert_latent,
  head
};

struct WeightFormat {
  WeightPrecision precision = WeightPrecision::bf16;
  // What the weights are multiplied with, on a GPU that has such arithmetic.
  WeightPrecision activations = WeightPrecision::bf16;
  int group = 0;          // inputs that share a scale; 0: all of them
  int group_outputs = 1;  // outputs that share it too, as in fp8's blocks
  double scale_bits = 0;  // of a group, with its zero point; 0: one scale for the whole matrix

  bool operator==(const WeightFormat&) const = default;
};

struct QuantizedWeights {
  WeightFormat format;
  std::vector<Matrix> matrices;  // empty: all but the head
  std::vector<int> layers;       // from 0; empty: all

  bool operator==(const QuantizedWeights&) const = default;
};

// How a checkpoint stores the model. What no entry of `weights` names is in 16 bits.
struct Quantization {
  std::string method;                     // the config's quant_method
  std::vector<QuantizedWeights> weights;  // the first gives the checkpoint's precision
  KvPrecision cache = KvPrecision::automatic;
  bool act_order = false;  // GPTQ's desc_act: the weights of a group are not neighbours
  std::string unread;      // why the config's settings could not be read; only serving needs them

  bool operator==(const Quantization&) const = default;
};

}  // namespace autotune
