#include "model/layers/blocks/sparse_attention.h"

#include <algorithm>

namespace autotune {
namespace {

// A window of top_k has as many keys for each query as the choice of top_k.
FusedAttention over_keys(const Shard& shard, double heads, double qk_dim, double v_dim, int top_k) {
  const double length = shard.attended_len();
  const double sequences = shard.tokens * shard.layout.cp / length;
  return {{sequences, length, heads, 1, qk_dim, v_dim, 1.0 * top_k}, 1.0 / shard.layout.cp};
}

double chosen_keys(const Shard& shard) { return std::min(shard.model.index_top_k, shard.seq_len); }

// The indexer learns from attention's probabilities for the chosen keys, which it computes again.
void add_fused_choice(Shard& shard) {
  const Model& model = shard.model;
  const double dim = model.index_head_dim;
  const double queries = shard.tokens * model.index_heads * dim * shard.element;
  const double keys = shard.tokens * shard.layout.cp * dim * shard.element;
  const double chosen = shard.tokens * chosen_keys(shard) * kFp32Bytes;
  const double scores = shard.tokens * shard.attended_len() * kFp32Bytes;

  shard.add("index_rotary", Elementwise{6 * queries, 6 * queries, 8}).kept = queries + keys;
  shard.exchange("cp_index_keys",
                 {Group::cp, keys, Collective::all_gather, Collective::reduce_scatter});
  FusedAttention all = over_keys(shard, model.index_heads, dim, 0, 0);
  all.calls *= kForwardShare;
  shard.add("index_scores", all);
  Operator& choice = shard.add("index_top_k", Elementwise{2 * scores + 2 * chosen, 0, 3});
  choice.kept = chosen;
  choice.forward_transient = scores;
  FusedAttention target =
      over_keys(shard, 1.0 * model.heads / shard.layout.tp,
                model.kv_lora_rank + model.qk_rope_head_dim, 0, model.index_top_k);
  target.calls *= kForwardShare;
  shard.add("index_target", target);
  if (shard.trains) shard.exchange("tp_target", {Group::tp, chosen, Collective::all_reduce});
  Operator& loss =
      shard.add("index_loss", over_keys(shard, model.index_heads, dim, 0, model.index_top_k));
  loss.kept = chosen;
  loss.backward_transient = queries + chosen;
}

// Fused attention keeps the mask of the chosen keys, as wide as an activation.
void add_index_mask(Shard& shard) {
  if (shard.problem.training.attention == Attention::unfused) return;
  shard.add("index_mask", Elementwise{.kernels = 0}).kept =
      shard.tokens * shard.seq_len * shard.element;
}

// transformers scores every key for every head in fp32, without gradients. The scale and the ReLU
// each make a copy.
void add_plain_choice(Shard& shard) {
  const Model& model = shard.model;
  const double keys = shard.seq_len;
  const double pairs = shard.tokens * keys;
  const double scores = pairs * model.index_heads * kFp32Bytes;
  const double rows = shard.tokens * model.index_heads * kForwardShare;
  shard.add("index_scores",
            Matmul{{rows, keys, 1.0 * model.index_head_dim, 1, Precision::fp32}, false});
  shard.add("index_top_k", Elementwise{5 * scores, 0, 10}).forward_transient = 3 * scores;
}

}  // namespace

// Every tp rank runs the whole indexer, on all tokens.
void add_indexer(Shard& shard) {
  const Model& model = shard.model;
  const double hidden = model.hidden;
  const double rank = model.q_lora_rank;
  const double dim = model.index_head_dim;
  if (model.index_heads == 0) {
    if (!skips_keys(shard.problem)) add_index_mask(shard);
    return;
  }
  if (shard.layout.sequence_parallel) {
    const double gathered = shard.tokens * (hidden + rank) * shard.element;
    shard.exchange("tp_gather", {Group::tp, gathered, Collective::all_gather});
    shard.add("index_inputs", Elementwise{.kernels = 0}).kept = shard.layout.tp > 1 ? gathered : 0;
  }
  shard.linear({"index_q", Role::indexer}, shard.tokens, {rank, model.index_heads * dim});
  shard.linear({"index_k", Role::indexer}, shard.tokens, {hidden, dim});
  shard.linear("index_weights", shard.tokens, {hidden, 1.0 * model.index_heads});
  const double key = shard.tokens * dim * shard.element;
  shard.add({"index_k_norm", Role::other_norm}, Elementwise{2 * key, 4 * key}).parameters =
      2 * dim;  // a LayerNorm
  if (skips_keys(shard.problem)) {
    add_fused_choice(shard);
  } else {
    add_plain_choice(shard);
    add_index_mask(shard);
  }
}

// Every tp rank runs all of it. The core keeps transformers' mask.
void add_block_indexer(Shard& shard) {
  const Model& model = shard.model;
  const double heads = model.index_heads;
  const double dim = model.index_head_dim;
  const double projected = shard.tokens * (heads + 1) * dim * shard.element;
  shard.linear({"index_qk", Role::indexer}, shard.tokens, {1.0 * model.hidden, (heads + 1) * dim});
  Operator& norms =
      shard.add({"index_norms", Role::other_norm}, Elementwise{4 * projected, 6 * projected, 4});
  norms.parameters = 2 * dim;
  if (!reads_chosen_keys(shard.problem)) return add_plain_choice(shard);
  norms.kept = 2 * projected;
  FusedAttention all = over_keys(shard, heads, dim, 0, 0);
  all.calls *= kForwardShare;
  shard.add("index_scores", all);
  const double block_bytes = shard.tokens * heads / model.index_block * kFp32Bytes;  // for each key
  const double scores = block_bytes * shard.attended_len();
  Operator& choice = shard.add("index_top_k", Elementwise{2 * scores, 0, 3});
  choice.kept = block_bytes * chosen_keys(shard);
  choice.forward_transient = scores;
}

void add_absorbed_attention(Shard& shard) {
  const Model& model = shard.model;
  const double heads = 1.0 * model.heads / shard.layout.tp;
  const double rank = model.kv_lora_rank;
  const double latent = rank + model.qk_rope_head_dim;
  const double bytes = shard.tokens * shard.element;  // for each element of a token
  const double queries = bytes * heads * latent;
  const double keys = bytes * shard.layout.cp * latent;
  const double output = bytes * heads * rank;
  const auto absorb = [&](Tag tag, double in, double out) -> Operator& {
    const Precision precision = activation_precision(shard.problem.training.precision);
    Operator& op = shard.add(tag, Matmul{{shard.tokens, out, in, heads, precision}, false});
    op.parameters = heads * in * out;
    return op;
  };

  if (shard.layout.sequence_parallel) {
    shard.exchange("tp_gather",
                   {Group::tp, bytes * latent, Collective::all_gather, Collective::reduce_scatter});
  }
  absorb({"k_up", Role::kv_up}, model.qk_nope_head_dim, rank).forward_transient = output;
  Operator& join = shard.add("join_queries", Elementwise{2 * queries, 2 * queries, 12});
  join.kept = queries + keys;
  join.forward_transient = output;
  shard.within(0);
  add_indexer(shard);

  shard.exchange("cp_keys", {Group::cp, keys, Collective::all_gather, Collective::reduce_scatter});
  shard.within(modules::core_attn);
  Operator& core = shard.add({"attention", Role::core},
                             over_keys(shard, heads, latent, rank, model.index_top_k));
  core.kept = output + shard.tokens * heads * kFp32Bytes;
  core.backward_transient = output + queries + 2 * keys;
  shard.within(0);
  absorb({"v_up", Role::kv_up}, rank, model.v_head_dim).kept = bytes * heads * model.v_head_dim;
}

}  // namespace autotune
