#pragma once

// The one description of a block that memory, time and the profiler all read.

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "autotune/job.h"

namespace autotune {

// An m x k matrix times a k x n one, `batch` times.
struct GemmShape {
  double m = 0;
  double n = 0;
  double k = 0;
  double batch = 1;
  Precision precision = Precision::bf16;
  bool accumulates = false;  // adds to an fp32 result, as a weight gradient does

  [[nodiscard]] double flops() const { return 2 * m * n * k * batch; }
  auto operator<=>(const GemmShape&) const = default;
};

struct AttentionShape {
  double batch = 1;
  double seq_len = 0;
  double heads = 0;
  double kv_heads = 0;
  double qk_dim = 0;
  double v_dim = 0;
  double window = 0;  // 0: none
  bool causal = true;

  // How many keys a query sees on average.
  [[nodiscard]] double keys() const {
    if (!causal) return seq_len;
    return window > 0 && window < seq_len ? window - window * window / seq_len / 2 : seq_len / 2;
  }
  [[nodiscard]] double flops() const {
    return 2 * batch * heads * seq_len * keys() * (qk_dim + v_dim);
  }
  auto operator<=>(const AttentionShape&) const = default;
};

enum class Collective { none, all_reduce, all_gather, reduce_scatter, all_to_all, send, broadcast };
enum class Group { tp, cp, ep, etp };

// A linear layer (m tokens, k inputs, n outputs; batch experts), or a product of two activations.
struct Matmul {
  GemmShape forward;
  bool has_weights = true;
  bool accumulates = false;  // the second gradient is added to the fp32 buffer by its GEMM
  bool differentiates_weights = true;
  bool batched = false;          // one kernel serves all experts, whose shapes are alike
  bool repeats_forward = false;  // in the backward pass, having kept no output
  int parts = 1;                 // tensors that hold the weight, side by side
  double head_dim = 0;           // of unfused attention's products

  [[nodiscard]] GemmShape input_gradient() const {
    return {forward.m, forward.k, forward.n, forward.batch, forward.precision};
  }
  [[nodiscard]] GemmShape weight_gradient() const {
    return {forward.n, forward.k, forward.m, forward.batch, forward.precision, accumulates};
  }
};

struct FusedAttention {
  AttentionShape shape;
  double calls = 1;  // below 1 where a rank computes only its share of the queries
  bool dropout = false;
};

// The memory-bound kernels that a profile times: RMSNorm, SwiGLU, Adam and an embedding's lookup.
// Backward kernels give the input's gradient.
enum class StreamKernel { norm, norm_backward, activation, activation_backward, adam, lookup };

// Norms, activations and copies: bound by the bytes that they read and write.
struct Elementwise {
  double forward_bytes = 0;
  double backward_bytes = 0;
  int kernels = 1;
  // Where a pass is one of those kernels, and not a chain of plain ones.
  std::optional<StreamKernel> forward_kernel;
  std::optional<StreamKernel> backward_kernel;

  [[nodiscard]] Elementwise times(double bytes) const {
    return {forward_bytes * bytes, backward_bytes * bytes, kernels};
  }
};

// Communication. `bytes` is the whole buffer on one rank, as nccl-tests counts it.
struct Exchange {
  Group group = Group::tp;
  double bytes = 0;
  Collective forward = Collective::none;
  Collective backward = Collective::none;
  int calls = 1;
  // The shares of the next operator's forward and backward time that run beside it.
  double forward_cover = 0;
  double backward_cover = 0;
  bool fused = false;  // with that operator's own kernel, as tp_overlap does
  // An all-to-all that sends a token once to each domain, and lets NVLink deliver it there, moves
  // only this share of the bytes over the network.
  double network_share = 1;
  // Only so many of the group, every `stride`-th; 0: all of it.
  int ranks = 0;
  int stride = 1;
};

// In the forward pass the host reads a result from the GPU, and cannot queue work until it has it.
struct HostSync {
  int kernels = 0;  // small ones, that compute and copy the result
};

// Those of an operator's frozen weights that are stored in fewer bits.
struct Quantized {
  double weights = 0;
  double bytes = 0;
  double scale_bytes = 0;
};

// What other code may know an operator by. Most need no role.
enum class Role {
  other,
  input,  // of a block
  lookup,
  positions,
  input_norm,  // of the residual stream, before attention, an MLP or the head
  post_norm,
  q_norm,
  k_norm,
  kv_norm,
  gated_norm,
  other_norm,
  activation,
  expert_activation,
  cast,  // to fp8, of the next linear layer's input
  dequantize,
  core,     // fused attention
  context,  // unfused attention's last product
  permute,
  shared_gate,
  // Linear layers
  qkv,
  q_down,
  kv_down,
  q_up,
  kv_up,
  indexer,
  attention_output,
  mixer_in,
  mixer_out,
  fc1,
  fc2,
  router,
  expert_fc1,
  expert_fc2,
  expert_latent,
  head,
  score
};

constexpr bool is_norm(Role role) { return role >= Role::input_norm && role <= Role::other_norm; }
constexpr bool is_activation(Role role) {
  return role == Role::activation || role == Role::expert_activation;
}

struct Operator {
  std::string_view label;  // only ever printed
  Role role = Role::other;
  std::variant<Matmul, FusedAttention, Elementwise, Exchange, HostSync> work;

  // Bytes. What an operator makes for the backward pass is counted with it, not with its reader.
  double kept = 0;
  double forward_transient = 0;
  double backward_transient = 0;
  double pinned = 0;    // what it holds outside autograd's saved tensors, which no checkpoint frees
  bool logits = false;  // the above are logits, not activations

  Modules rerun_by = 0;        // recomputing any of these runs the operator again
  Modules freed_by = 0;        // and any of these frees `kept` until then
  bool differentiated = true;  // the backward pass reaches it
  bool spared = false;         // recomputing the whole layer stops before it

  double parameters = 0;
  double padding = 0;             // further parameters that only round the vocabulary up
  double adapter_parameters = 0;  // LoRA's, which are no part of `parameters`
  double frozen_bytes = 0;        // of each of `parameters`, if training.frozen covers them
  bool routed = false;            // it works on the rows of experts, so that ep and etp shape it
  bool expert = false;            // its parameters belong to the experts' grid
  Quantized quantized;
};

using Operators = std::vector<Operator>;

}  // namespace autotune
