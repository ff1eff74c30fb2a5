#include <algorithm>

#include "model/core/transformers.h"
#include "model/layers/blocks/attention_core.h"
#include "model/layers/blocks/sparse_attention.h"

namespace autotune {
namespace {

void add_rotary(Shard& shard, double width) {
  if (shard.model.positions != Positions::rotary) return;
  const double bytes = shard.tokens * width * shard.element;
  const bool fused = shard.problem.fuses_kernels() || shard.spec.always_fuses_rotary;
  shard
      .add("rotary",
           fused ? Elementwise{2 * bytes, 4 * bytes, 2} : Elementwise{10 * bytes, 12 * bytes, 10})
      .forward_transient = bytes;
}

// transformers' values are a view into a projection's output, and so keep all of it.
void add_beside_values(Shard& shard, double width) {
  shard.add("beside_values", Elementwise{.kernels = 0}).kept = shard.tokens * width * shard.element;
}

Heads add_projections(Shard& shard) {
  const Model& model = shard.model;
  const double tp = shard.layout.tp;
  const double dim = model.head_dim;
  const Heads heads{model.heads / tp, std::max(1.0, model.kv_heads / tp), dim, dim};
  const double gates = model.attention_output_gate ? model.heads : 0;
  const double width = (model.heads + gates + 2.0 * model.kv_heads) * dim;
  const double qkv_bytes = shard.tokens * (heads.query_width() + heads.kv_width()) * shard.element;

  shard.norm({"attention_norm", Role::input_norm}, shard.local_tokens, model.hidden);
  // GPT-2 and NeoX, which have no gate, have one projection in every framework.
  const int parts = model.gated_mlp && shard.spec.splits_projections ? 3 : 1;
  Operator& qkv =
      shard.column_linear({"qkv", Role::qkv}, {1.0 * model.hidden, width, model.qkv_bias, parts});
  qkv.kept = qkv_bytes;
  qkv.backward_transient += qkv_bytes;
  if (model.kv_heads < tp) {  // ranks share a KV head, of which each has computed a slice
    shard.exchange("kv_gather", {Group::tp, shard.tokens * width * shard.element,
                                 Collective::all_gather, Collective::reduce_scatter});
  }
  if (model.qk_norm) {  // it keeps its inputs; attention then keeps the rotated copies
    shard.use_fp8(false);
    shard.norm({"q_norm", Role::q_norm}, shard.tokens * heads.query, dim);
    shard.norm({"k_norm", Role::k_norm}, shard.tokens * heads.kv, dim);
    shard.use_fp8(true);
  }
  add_rotary(shard, heads.query_width() + heads.kv * dim);
  if (shard.family == Family::neox) add_beside_values(shard, 2 * heads.query_width());
  return heads;
}

bool absorbs(const Shard& shard) {
  return shard.model.index_top_k > 0 && skips_keys(shard.problem);
}

// Rotates a part of each query and the keys' shared part, and joins that to each head's own.
// Megatron has one kernel for the queries, which works in place, and one for all the rest.
void add_latent_rotary(Shard& shard, const Heads& heads) {
  const Problem& problem = shard.problem;
  const double rotated = heads.query * shard.model.qk_rope_head_dim;
  const double kv_bytes = shard.tokens * heads.kv_width() * shard.element;
  Elementwise joining{2 * kv_bytes, 2 * kv_bytes, 2};
  if (shard.spec.transformer_engine && problem.fuses_kernels() && shard.model.index_top_k == 0) {
    const double bytes = shard.tokens * rotated * shard.element;
    shard.add("rotary", Elementwise{2 * bytes, 2 * bytes});
    joining = {2 * kv_bytes - bytes, 2 * kv_bytes - bytes};
  } else {
    add_rotary(shard, 2 * rotated);
  }
  Operator& join = shard.add("join_keys", joining);
  join.kept = kv_bytes;
  join.forward_transient = kv_bytes;
  join.backward_transient = 2 * kv_bytes;
}

// Every rank computes the small down-projections whole, on its own tokens.
Heads add_latent_projections(Shard& shard) {
  const Model& model = shard.model;
  const double hidden = model.hidden;
  const double rows = shard.local_tokens;
  const double local_heads = 1.0 * model.heads / shard.layout.tp;
  const Heads heads{local_heads, local_heads, 1.0 * model.qk_nope_head_dim + model.qk_rope_head_dim,
                    1.0 * model.v_head_dim};
  const double q_rank = model.q_lora_rank;
  const double kv_rank = model.kv_lora_rank;
  const double kv_down = kv_rank + model.qk_rope_head_dim;

  shard.within(modules::layernorm);
  shard.use_fp8(false);
  shard.norm({"attention_norm", Role::input_norm}, rows, hidden);
  shard.use_fp8(true);
  shard.within(0);
  if (q_rank > 0) {
    shard.linear({"q_down", Role::q_down}, rows, {hidden, q_rank, model.qkv_bias}).kept =
        rows * q_rank * shard.element;
  }
  shard.linear({"kv_down", Role::kv_down}, rows, {hidden, kv_down, model.qkv_bias}).kept =
      rows * kv_down * shard.element;

  shard.within(modules::mla_up_proj);
  shard.overlap_tp(false);
  if (q_rank > 0) shard.norm({"q_norm", Role::q_norm}, rows, q_rank);
  shard
      .column_linear({"q_up", Role::q_up},
                     {q_rank > 0 ? q_rank : hidden, model.heads * heads.qk_dim})
      .kept = shard.tokens * heads.query_width() * shard.element;
  shard.norm({"kv_norm", Role::kv_norm}, rows, kv_rank);
  if (absorbs(shard)) return heads;
  shard.column_linear({"kv_up", Role::kv_up},
                      {kv_rank, model.heads * (model.qk_nope_head_dim + heads.v_dim)});
  if (shard.family == Family::deepseek)
    add_beside_values(shard, local_heads * model.qk_nope_head_dim);
  add_latent_rotary(shard, heads);
  shard.within(0);
  shard.overlap_tp(true);
  return heads;
}

// Keeps the gate, or its sigmoid, and the gated output for the projection.
void add_output_gate(Shard& shard, double width) {
  const double bytes = shard.tokens * width * shard.element;
  Operator& gate = shard.add("output_gate", shard.problem.fuses_kernels()
                                                ? Elementwise{3 * bytes, 5 * bytes}
                                                : Elementwise{7 * bytes, 11 * bytes, 3});
  gate.kept = bytes + shard.tokens * width * shard.gemm_element;
  gate.backward_transient = 2 * bytes;
}

// These families join the parts of their queries head by head, and the kernel's output follows that
// order. It is copied for the projection.
void add_output_copy(Shard& shard, double width) {
  const Problem& problem = shard.problem;
  const bool joins = shard.family == Family::neox || shard.family == Family::deepseek;
  if (!shard.model.attention_output_gate && shard.model.index_top_k == 0 &&
      !(joins && runs_sdpa(problem.training, shard.layout))) {
    return;
  }
  if (shard.family == Family::none || problem.training.attention == Attention::unfused) return;
  const double bytes = shard.tokens * width * shard.element;
  shard.add("output_copy", Elementwise{2 * bytes, 2 * bytes}).kept = bytes;
}

void add_attention(Shard& shard) {
  const Model& model = shard.model;
  shard.overlap_tp(true);
  shard.input();
  const Heads heads =
      model.kv_lora_rank > 0 ? add_latent_projections(shard) : add_projections(shard);
  if (model.attention_sinks) shard.add("sinks", Elementwise{.kernels = 0}).parameters = heads.query;

  if (absorbs(shard)) {
    add_absorbed_attention(shard);
    shard.overlap_tp(true);
  } else {
    if (model.index_top_k > 0) add_indexer(shard);
    add_attention_core(shard, heads);
  }
  add_output_copy(shard, heads.output_width());
  if (model.attention_output_gate) add_output_gate(shard, heads.output_width());

  if (shard.spec.copies_heads && shard.trains) {
    const double bytes = shard.tokens *
                         (heads.query_width() + heads.kv_width() + heads.output_width()) *
                         shard.element;
    shard.add("rearrange", Elementwise{2 * bytes, 2 * bytes, 4}).kept = bytes;
  }
  shard.row_linear({"attention_output", Role::attention_output},
                   {model.heads * heads.v_dim, 1.0 * model.hidden, model.attention_output_bias});
  if (model.post_norms)
    shard.norm({"post_attention_norm", Role::post_norm}, shard.local_tokens, model.hidden);
  shard.residual("attention_residual");
}

void check_indexer_split(Judge& judge, const Problem& problem, const Model& /*model*/,
                         const Layout& layout) {
  check_whole(judge, problem, kSparseAttention, skips_keys(problem), "layout.cp", layout.cp);
}

MatrixSet attention_matrices(const Model& model) {
  using enum Matrix;
  return (model.kv_lora_rank > 0 ? matrix_bits(kv_down, q_up, kv_up) : matrix_bits(qkv)) |
         (model.q_lora_rank > 0 ? matrix_bits(q_down) : 0) |
         (model.index_top_k > 0 ? matrix_bits(indexer) : 0) | matrix_bits(attention_output);
}

}  // namespace

const BlockKind kAttention{.part = Part::mixer,
                           .describe = add_attention,
                           .matrices = attention_matrices,
                           .cache = Cache::tokens};
const BlockKind kWindowedAttention{.part = Part::mixer,
                                   .describe = add_attention,
                                   .matrices = attention_matrices,
                                   .cache = Cache::window};
const BlockKind kSparseAttention{.part = Part::mixer,
                                 .describe = add_attention,
                                 .check_sizes = check_indexer_split,
                                 .matrices = attention_matrices,
                                 .cache = Cache::tokens,
                                 .untimed = "sparse attention"};

}  // namespace autotune
