// DeepSeek-V4's attention. One vector a token is every head's key and value. A query sees a window
// of them, and may also see those that a compressor has pooled from runs of tokens.

#include <algorithm>
#include <cmath>

#include "model/core/judge.h"
#include "model/layers/blocks/attention_core.h"
#include "model/layers/blocks/sparse_attention.h"
#include "model/layers/blocks/streams.h"

namespace autotune {
namespace {

double pooled_keys(const Shard& shard) {
  const int ratio = shard.model.compress_ratio;
  return ratio > 0 ? std::floor(1.0 * shard.seq_len / ratio) : 0;
}

bool computes_every_score(const Shard& shard) {
  return !reads_chosen_keys(shard.problem) ||
         shard.problem.training.attention == Attention::unfused;
}

void add_partial_rotary(Shard& shard, const char* label, double bytes) {
  const double rotated = bytes * shard.model.rotary_fraction;
  const double plain = 2 * bytes + 20 * rotated;  // in fp32, and joined to the rest again
  shard.add(label, computes_every_score(shard) ? Elementwise{plain, plain, 10}
                                               : Elementwise{2 * rotated, 2 * rotated});
}

// A softmax of gates weights the tokens of a run. Under an indexer each pooled key also reads the
// run before, through a second half of both projections. Keeps both, and the softmax in fp32.
void add_compressor(Shard& shard, double dim, bool has_gradients) {
  const Model& model = shard.model;
  const double rows = shard.local_tokens;
  const bool overlaps = model.index_top_k > 0;
  const double width = overlaps ? 2 * dim : dim;
  const double narrow = rows * width * shard.element;
  const double wide = rows * width * kFp32Bytes;
  shard.use_fp8(false);
  shard.linear("compressor", rows, {1.0 * model.hidden, 2 * width, false, 2});
  Operator& pool = shard.add("pool", Elementwise{6 * narrow + 2 * wide, 8 * narrow + 3 * wide, 8});
  pool.parameters = model.compress_ratio * width;  // a bias for each place in the run
  pool.kept = has_gradients ? (overlaps ? 2 : 3) * narrow + wide : 0;
  pool.forward_transient = pool.backward_transient = 2 * narrow + wide;
  Operator& norm = shard.norm({"pooled_norm", Role::other_norm}, rows / model.compress_ratio, dim);
  if (!has_gradients) norm.kept = 0;
  shard.use_fp8(true);
}

// Every tp rank runs all of it. transformers' has no gradients.
void add_pooled_indexer(Shard& shard) {
  const Model& model = shard.model;
  const double heads = model.index_heads;
  const double dim = model.index_head_dim;
  const double rows = shard.tokens;
  const double scores = rows * pooled_keys(shard) * kFp32Bytes;
  const bool plain = computes_every_score(shard);
  add_compressor(shard, dim, !plain);
  shard.linear({"index_q", Role::indexer}, rows, {1.0 * model.q_lora_rank, heads * dim}).kept =
      plain ? 0 : rows * heads * dim * shard.element;
  shard.linear("index_weights", rows, {1.0 * model.hidden, heads});
  FusedAttention all{{1.0 * shard.layout.micro_batch, 1.0 * shard.seq_len, heads, 1, dim}};
  all.calls = kForwardShare / model.compress_ratio;
  shard.add("index_scores", all);
  Operator& choice = shard.add("index_top_k", plain ? Elementwise{7 * heads * scores, 0, 10}
                                                    : Elementwise{2 * scores, 0, 3});
  choice.forward_transient = plain ? 3 * heads * scores : scores;
  choice.kept = plain ? 0 : rows * std::fmin(model.index_top_k, pooled_keys(shard)) * kFp32Bytes;
}

// The sinks are in fp32, and so the softmax is. With several sequences each product copies the
// keys for every head.
void add_every_score(Shard& shard, double heads) {
  const double dim = shard.model.head_dim;
  const double queries = shard.seq_len;
  const double keys = queries + pooled_keys(shard);
  const double batch = shard.layout.micro_batch * heads;
  const double narrow = batch * queries * keys * shard.element;
  const double wide = batch * queries * keys * kFp32Bytes;
  const double copy = shard.layout.micro_batch > 1 ? batch * keys * dim * shard.element : 0;
  const Precision precision = activation_precision(shard.problem.training.precision);
  const auto product = [&](Tag tag, double n, double k) {
    Operator& op = shard.add(tag, Matmul{.forward = {queries, n, k, batch, precision},
                                         .has_weights = false,
                                         .head_dim = dim});
    op.kept = copy;
    op.backward_transient = narrow + batch * (queries + keys) * dim * shard.element;
  };
  product("scores", keys, dim);
  Operator& softmax =
      shard.add("softmax", Elementwise{6 * narrow + 7 * wide, 5 * narrow + 12 * wide, 7});
  softmax.kept = wide + (narrow < wide ? narrow : 0);
  softmax.forward_transient = narrow + wide;
  softmax.backward_transient = 2 * wide;
  product({"context", Role::context}, dim, keys);
}

void add_chosen_scores(Shard& shard, double heads) {
  const double dim = shard.model.head_dim;
  const double length = shard.attended_len();
  const double queries = shard.tokens * heads * dim * shard.element;
  Operator& core = shard.add({"attention", Role::core},
                             FusedAttention{{shard.tokens / length, length, heads, 1, dim, dim,
                                             attended_window(shard.model, length)}});
  core.kept = queries + shard.tokens * heads * kFp32Bytes;
  core.freed_by = 0;
  core.backward_transient = 4 * queries;
}

// Every rank computes the small projections whole, on its own tokens.
void add_shared_key_projections(Shard& shard, double heads) {
  const Model& model = shard.model;
  const double hidden = model.hidden;
  const double rank = model.q_lora_rank;
  const double dim = model.head_dim;
  const double rows = shard.local_tokens;
  const double queries = shard.tokens * heads * dim * shard.element;
  shard.within(modules::layernorm);
  shard.use_fp8(false);
  shard.pre_norm("attention_norm");
  shard.use_fp8(true);
  shard.within(0);
  shard.linear({"q_down", Role::q_down}, rows, {hidden, rank}).kept = rows * rank * shard.element;
  shard.linear({"kv_down", Role::kv_down}, rows, {hidden, dim}).kept = rows * dim * shard.element;
  shard.norm({"q_norm", Role::q_norm}, rows, rank);
  shard.column_linear({"q_up", Role::q_up}, {rank, model.heads * dim}).kept = queries;
  shard.use_fp8(false);
  // Plain PyTorch keeps the input in both precisions.
  shard.weightless_norm({"q_head_norm", Role::other_norm}, shard.tokens * heads, dim).kept +=
      shard.problem.fuses_norms() ? 0 : queries;
  shard.norm({"kv_norm", Role::kv_norm}, rows, dim);
  shard.use_fp8(true);
  add_partial_rotary(shard, "rotary", queries);
}

// The output is rotated back, since the values were rotated as keys.
void add_grouped_output(Shard& shard, double heads) {
  const Model& model = shard.model;
  const double groups = 1.0 * model.output_groups / shard.layout.tp;
  const double rank = model.output_lora_rank;
  const double output = shard.tokens * heads * model.head_dim * shard.element;
  add_partial_rotary(shard, "output_rotary", output);
  shard.add("grouped_input", Elementwise{.kernels = 0}).kept = output;
  Operator& down = shard.linear({"output_down", Role::attention_output}, shard.tokens,
                                {heads * model.head_dim / groups, rank}, groups);
  std::get<Matmul>(down.work).batched = true;
  down.kept = shard.tokens * groups * rank * shard.element;
  shard.row_linear({"attention_output", Role::attention_output},
                   {model.output_groups * rank, 1.0 * model.hidden});
}

void add_compressed_attention(Shard& shard) {
  const Model& model = shard.model;
  const double heads = 1.0 * model.heads / shard.layout.tp;
  refuse_adapters(shard.problem, true, "output_lora_rank");
  add_block_input(shard);
  add_shared_key_projections(shard, heads);
  if (model.compress_ratio > 0) add_compressor(shard, model.head_dim, true);
  if (model.index_top_k > 0) add_pooled_indexer(shard);
  if (shard.layout.sequence_parallel) {
    const double keys = (shard.tokens + shard.layout.micro_batch * pooled_keys(shard)) *
                        model.head_dim * shard.element;
    shard.exchange("tp_gather",
                   {Group::tp, keys, Collective::all_gather, Collective::reduce_scatter});
    shard.add("gathered_keys", Elementwise{.kernels = 0}).kept = keys - keys / shard.layout.tp;
  }
  if (model.attention_sinks) shard.add("sinks", Elementwise{.kernels = 0}).parameters = heads;
  shard.within(modules::core_attn);
  if (computes_every_score(shard)) {
    add_every_score(shard, heads);
  } else {
    add_chosen_scores(shard, heads);
  }
  shard.within(0);
  add_grouped_output(shard, heads);
  add_block_residual(shard, "attention_residual");
}

void check_compressed_attention(Judge& judge, const Problem& /*problem*/, const Model& model,
                                const Layout& layout) {
  judge.divides("layout.tp", layout.tp, model.output_groups, "the model's {} output_groups");
  judge.require(layout.cp == 1, "layout.cp", [&] {
    return fmt::format("= {} is not modelled with compressed attention; use 1", layout.cp);
  });
}

MatrixSet compressed_matrices(const Model& model) {
  using enum Matrix;
  return matrix_bits(q_down, kv_down, q_up, attention_output) |
         (model.index_top_k > 0 ? matrix_bits(indexer) : 0);
}

constexpr BlockKind compressed_kind(Cache cache) {
  return {.part = Part::mixer,
          .describe = add_compressed_attention,
          .check_sizes = check_compressed_attention,
          .matrices = compressed_matrices,
          .cache = cache,
          .untimed = "compressed attention"};
}

}  // namespace

const BlockKind kSharedKeyAttention = compressed_kind(Cache::window);
const BlockKind kCompressedAttention = compressed_kind(Cache::compressed);

}  // namespace autotune
