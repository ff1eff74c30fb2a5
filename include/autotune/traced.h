#pragma once

// A model as a trace of transformers' own code found it. docs/tracing.md explains each key.

#include <string>
#include <vector>

namespace autotune {

// An amount that grows with a micro-batch.
struct Growth {
  double fixed = 0;
  double position = 0;  // for each token of one sequence, however many there are
  double token = 0;
  double pair = 0;  // for each pair of tokens in one sequence

  [[nodiscard]] double at(double tokens, double seq_len) const {
    return fixed + position * seq_len + tokens * (token + pair * seq_len);
  }
  bool operator==(const Growth&) const = default;
};

// What tp does to a matrix. `gathered` is column with a whole output, and `scattered` is row with a
// whole input.
enum class TracedSplit { none, column, row, gathered, scattered };

struct TracedMatrix {
  std::string name;
  int inputs = 0;
  int outputs = 0;
  int count = 1;    // matrices of this shape, as experts are
  double rows = 1;  // that a token gives to all of them together; 0: they never run
  bool bias = false;
  bool routed = false;
  bool bare = false;    // a parameter, and not a linear module
  bool spared = false;  // nothing after it keeps a tensor, so recomputation stops before it
  int input = 0;  // matrices that share it read one tensor, which only their gradients need; or 0
  TracedSplit split = TracedSplit::none;

  bool operator==(const TracedMatrix&) const = default;
};

// One call of a fused kernel.
struct TracedAttention {
  int heads = 0;
  int kv_heads = 0;
  int qk_dim = 0;
  int v_dim = 0;
  int window = 0;
  bool masked = false;  // it computes every score, as it has a mask of its own or is not causal
  bool capped = false;  // scores pass through a tanh
  bool dropout = false;
  bool split = false;  // by tp

  bool operator==(const TracedAttention&) const = default;
};

// All but the matrices and fused attention, in a 16-bit model. Bytes, but for `products`.
struct TracedWork {
  Growth kept;
  Growth kept_frozen;    // if no weight is trained
  Growth kept_autocast;  // if the weights are in fp32
  Growth forward_peak;   // above `kept`
  Growth backward_peak;
  Growth forward_traffic;
  Growth backward_traffic;
  Growth products;  // forward FLOPs of activations times activations

  bool operator==(const TracedWork&) const = default;
};

struct TracedBlock {
  std::vector<TracedMatrix> matrices;
  std::vector<TracedAttention> attention;
  double parameters = 0;    // outside the matrices
  double kernels = 0;       // of the forward pass, that move activations
  double loop_kernels = 0;  // more, for each token of one sequence
  bool fp32_products = false;
  TracedWork work;
  TracedWork split;  // the part of `work` that tp divides

  bool operator==(const TracedBlock&) const = default;
};

struct Traced {
  std::string source;  // the class, and the release of transformers
  int hidden = 0;
  int stream = 0;  // 16-bit elements that a token takes from layer to layer
  bool sdpa = false;
  bool flash = false;
  bool recomputes = false;
  TracedMatrix table;
  TracedMatrix output;  // the head's
  TracedBlock before;   // the layers, with all parameters that never run
  TracedBlock after;    // them, up to the head's matrix
  TracedBlock logits;   // from there to the loss
  std::vector<TracedBlock> kinds;
  std::vector<int> layers;  // each in `kinds`

  [[nodiscard]] bool empty() const { return layers.empty(); }
  bool operator==(const Traced&) const = default;
};

}  // namespace autotune
