#include "model/layers/blocks/traced.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "model/core/judge.h"
#include "model/layers/autocast.h"
#include "model/layers/blocks/attention_core.h"

namespace autotune {
namespace {

constexpr double kTracedElementBytes = 2;
constexpr double kScanTile = 64;  // the side of a scan's products, which the trace does not keep
constexpr double kMostTracedKernels = 1e9;

// What this rank has of an amount.
double traced_share(const Shard& shard, const TracedBlock& block, Growth TracedWork::*amount) {
  const double all = (block.work.*amount).at(shard.tokens, shard.seq_len);
  const double split = std::min(all, (block.split.*amount).at(shard.tokens, shard.seq_len));
  return all - split + split / shard.layout.tp;
}

double traced_bytes(const Shard& shard, const TracedBlock& block, Growth TracedWork::*amount) {
  return traced_share(shard, block, amount) * shard.element / kTracedElementBytes;
}

double traced_kept(const Shard& shard, const TracedBlock& block) {
  const Training& training = shard.problem.training;
  return traced_bytes(shard, block,
                      training.lora.rank > 0              ? &TracedWork::kept_frozen
                      : autocasts(training, shard.layout) ? &TracedWork::kept_autocast
                                                          : &TracedWork::kept);
}

Operator& add_traced_linear(Shard& shard, std::span<const TracedMatrix> parts) {
  const TracedMatrix& matrix = parts.front();
  Weight weight{1.0 * matrix.inputs, 0, matrix.bias, static_cast<int>(parts.size())};
  for (const TracedMatrix& part : parts) weight.out += part.outputs;
  const double element = shard.tokens * shard.element;
  if (matrix.split == TracedSplit::gathered)
    shard.exchange("tp_gather", {Group::tp, element * weight.out, Collective::all_gather});
  if (matrix.split == TracedSplit::scattered) {
    shard.exchange("tp_gather",
                   {Group::tp, element * weight.in, Collective::none, Collective::all_gather});
  }
  if (matrix.split == TracedSplit::column || matrix.split == TracedSplit::gathered)
    return shard.column_linear("matrix", weight);
  if (matrix.split != TracedSplit::none) return shard.row_linear("matrix", weight);
  return shard.linear("matrix", shard.tokens * matrix.rows / matrix.count, weight, matrix.count);
}

void add_idle_matrices(Shard& shard, const TracedBlock& block) {
  for (const TracedMatrix& matrix : block.matrices) {
    if (matrix.rows > 0) continue;
    shard.add("idle", Elementwise{.kernels = 0}).parameters =
        (matrix.inputs + (matrix.bias ? 1.0 : 0.0)) * matrix.outputs * matrix.count;
  }
}

void add_traced_matrices(Shard& shard, std::span<const TracedMatrix> parts) {
  const TracedMatrix& matrix = parts.front();
  shard.route(matrix.routed);
  Operator& op = add_traced_linear(shard, parts);
  shard.route(false);
  op.expert = matrix.routed;
  op.spared = matrix.spared && shard.spec.ends_rerun_early && shard.problem.training.lora.rank == 0;
  // Autocast copies each weight, and the fp32 stream for each matrix that reads it.
  if (matrix.routed || !autocasts(shard.problem.training, shard.layout)) return;
  const GemmShape shape = std::get<Matmul>(op.work).forward;
  const int count = static_cast<int>(parts.size());
  const int copies = matrix.inputs == shard.model.hidden && matrix.input > 0 ? count : 0;
  const double moved =
      shape.batch * shape.k * (copies * shape.m + shape.n) * (kFp32Bytes + shard.element);
  shard.add("autocast", Elementwise{moved, moved, count + copies});
}

// Its mask is among what the trace found kept.
void add_masked_core(Shard& shard, const Heads& heads) {
  const double bytes = shard.tokens * shard.element;
  const AttentionShape shape{1.0 * shard.layout.micro_batch,
                             1.0 * shard.seq_len,
                             heads.query,
                             heads.kv,
                             heads.qk_dim,
                             heads.v_dim,
                             0,
                             false};
  Operator& op =
      shard.add({"attention", Role::core}, FusedAttention{shape, 1, shard.model.dropout});
  op.kept = bytes * heads.output_width() + shard.tokens * heads.query * kFp32Bytes;
  op.backward_transient =
      bytes * (heads.output_width() + 3 * heads.query_width() + heads.kv_width());
}

void add_traced_attention(Shard& shard, const TracedAttention& call) {
  const double ranks = call.split ? shard.layout.tp : 1;
  const Heads heads{call.heads / ranks, call.kv_heads / ranks, 1.0 * call.qk_dim, 1.0 * call.v_dim};
  const bool unfused = shard.problem.training.attention == Attention::unfused;
  if (call.masked && !unfused) return add_masked_core(shard, heads);
  if (call.capped && unfused) {
    const double scores = shard.tokens * shard.seq_len * heads.query * shard.element;
    shard.add("score_cap", Elementwise{6 * scores, 7 * scores, 3}).kept = scores;
  }
  add_attention_core(shard, heads);
}

// Those that grow with pairs of tokens have the shape of attention's scores.
void add_traced_products(Shard& shard, const TracedBlock& block) {
  const double flops = traced_share(shard, block, &TracedWork::products);
  if (flops == 0) return;
  const Growth& growth = block.work.products;
  const bool pairs = growth.pair * shard.seq_len > growth.token;
  const double side = pairs ? shard.seq_len : kScanTile;
  const double depth = pairs ? shard.model.head_dim : kScanTile;
  const Precision precision = block.fp32_products
                                  ? Precision::fp32
                                  : activation_precision(shard.problem.training.precision);
  const GemmShape shape{side, side, depth, flops / (2 * side * side * depth), precision};
  shard.add("products", Matmul{.forward = shape, .has_weights = false, .head_dim = depth});
}

// Under autocast, temporaries are taken to widen as what is kept does. So is the traffic around
// experts, which run in fp32; elsewhere the norms save as much in casts as the stream adds.
Operator& add_traced_traffic(Shard& shard, const TracedBlock& block) {
  const double plain = traced_bytes(shard, block, &TracedWork::kept);
  const double wider = plain > 0 ? std::max(1.0, traced_kept(shard, block) / plain) : 1;
  const double busier = std::ranges::any_of(block.matrices, &TracedMatrix::routed) ? wider : 1;
  const auto bytes = [&](Growth TracedWork::*amount) { return traced_bytes(shard, block, amount); };
  const double kernels = block.kernels + block.loop_kernels * shard.seq_len;
  Operator& op =
      shard.add("elementwise",
                Elementwise{busier * bytes(&TracedWork::forward_traffic),
                            busier * bytes(&TracedWork::backward_traffic),
                            static_cast<int>(std::ceil(std::min(kernels, kMostTracedKernels)))});
  op.forward_transient = wider * bytes(&TracedWork::forward_peak);
  op.backward_transient = wider * bytes(&TracedWork::backward_peak);
  op.parameters = block.parameters;
  return op;
}

// The trace has no order, so every temporary is counted on top of all that is kept.
void add_traced_block(Shard& shard) {
  const TracedBlock& block = traced_block(shard.model);
  shard.add("kept", Elementwise{.kernels = 0}).kept = traced_kept(shard, block);
  for (const TracedAttention& call : block.attention) add_traced_attention(shard, call);
  for (const auto parts : traced_linears(block)) add_traced_matrices(shard, parts);
  add_idle_matrices(shard, block);
  add_traced_products(shard, block);
  add_traced_traffic(shard, block);
}

// The table or the head with its loss, as any model has them. The head's norm is in the trace.
void add_native_end(Shard& shard, const BlockKind& kind, int vocab, int width, TracedSplit split) {
  Layout layout = shard.layout;
  if (split == TracedSplit::none) layout.tp = 1;
  const Block block{
      &kind, {.hidden = width, .vocab = vocab, .tied_embeddings = shard.model.tied_embeddings}};
  Operators operators;
  Shard end(shard.problem, layout, block, operators);
  kind.describe(end);
  for (const Operator& op : operators) {
    if (op.role != Role::input && op.role != Role::input_norm) shard.add("", op.work) = op;
  }
}

void add_traced_embedding(Shard& shard) {
  const TracedMatrix& table = shard.model.traced.table;
  add_native_end(shard, kEmbedding, table.inputs, table.outputs, table.split);
  add_traced_block(shard);
}

void add_traced_head(Shard& shard) {
  const Traced& traced = shard.model.traced;
  add_traced_block(shard);
  if (!shard.problem.tiles_loss()) {
    Operator& op = add_traced_traffic(shard, traced.logits);
    op.kept = traced_kept(shard, traced.logits);
    op.logits = true;
  }
  add_native_end(shard, kHead, traced.output.outputs, traced.output.inputs, traced.output.split);
}

bool splits_a_layer(const Traced& traced) {
  return std::ranges::any_of(traced.kinds, [](const TracedBlock& block) {
    return std::ranges::any_of(block.matrices, [](const TracedMatrix& matrix) {
      return matrix.split != TracedSplit::none;
    });
  });
}

void check_traced_layout(Judge& judge, const Problem& problem, const Model& /*sizes*/,
                         const Layout& layout) {
  for (const auto& [key, size] :
       {std::pair{"layout.cp", layout.cp}, {"layout.ep", layout.ep}, {"layout.etp", layout.etp}}) {
    judge.require(size == 1, key, [] {
      return "is not modelled for a traced model; use 1, and shard it with zero_stage: 3";
    });
  }
  judge.require(layout.tp == 1 || splits_a_layer(problem.model.traced), "layout.tp", [] {
    return "needs a tp plan in the traced model's config, and it has none that is modelled; use 1";
  });
}

void check_traced_sizes(Judge& judge, const Problem& problem, const Model& sizes,
                        const Layout& layout) {
  check_traced_layout(judge, problem, sizes, layout);
  for (const TracedAttention& call : traced_block(sizes).attention) {
    if (call.split) judge.divides("layout.tp", layout.tp, call.kv_heads, "a layer's {} KV heads");
  }
  for (const TracedMatrix& matrix : traced_block(sizes).matrices) {
    if (matrix.split == TracedSplit::none) continue;
    const bool columns =
        matrix.split == TracedSplit::column || matrix.split == TracedSplit::gathered;
    judge.divides("layout.tp", layout.tp, columns ? matrix.outputs : matrix.inputs,
                  "a matrix's side of {}");
  }
}

constexpr std::string_view kTracedWords = "traced layers";

const BlockKind kTracedEmbedding{Part::embedding, add_traced_embedding, check_traced_sizes};
const BlockKind kTracedHead{Part::head, add_traced_head, check_traced_sizes};
const BlockKind kTracedLayer{.part = Part::mixer,
                             .describe = add_traced_block,
                             .check_sizes = check_traced_sizes,
                             .untimed = kTracedWords};
const BlockKind kTracedAttendingLayer{.part = Part::mixer,
                                      .describe = add_traced_block,
                                      .check_sizes = check_traced_sizes,
                                      .cache = Cache::tokens,
                                      .untimed = kTracedWords};

}  // namespace

std::vector<std::span<const TracedMatrix>> traced_linears(const TracedBlock& block) {
  const auto joins = [](const TracedMatrix& a, const TracedMatrix& b) {
    const auto sides = [](const TracedMatrix& each) {
      return std::tie(each.input, each.inputs, each.count, each.rows, each.bias, each.routed,
                      each.bare, each.spared, each.split);
    };
    return a.input > 0 && !a.bare && sides(a) == sides(b);
  };
  std::vector<std::span<const TracedMatrix>> linears;
  for (auto first = block.matrices.begin(); first != block.matrices.end();) {
    const auto end =
        std::find_if_not(first + 1, block.matrices.end(),
                         [&](const TracedMatrix& next) { return joins(*first, next); });
    if (first->rows > 0) linears.emplace_back(first, end);
    first = end;
  }
  return linears;
}

void lower_traced(const Model& model, Towers& towers) {
  const Traced& traced = model.traced;
  Model shared = model;
  shared.traced = {
      .table = traced.table, .output = traced.output, .logits = traced.logits, .layers = {0}};
  const auto add = [&](Place place, const BlockKind& kind, const TracedBlock& block) {
    Model& sizes = towers.blocks.emplace_back(Block{&kind, shared}).sizes;
    sizes.traced.kinds = {block};
    for (const TracedAttention& call : block.attention) {
      sizes.sliding_window = std::max(sizes.sliding_window, call.window);
      sizes.dropout = sizes.dropout || call.dropout;
    }
    towers.kinds.push_back({place, {static_cast<int>(towers.blocks.size()) - 1}});
  };
  add(Place::embedding, kTracedEmbedding, traced.before);
  for (const TracedBlock& block : traced.kinds)
    add(Place::body, block.attention.empty() ? kTracedLayer : kTracedAttendingLayer, block);
  add(Place::head, kTracedHead, traced.after);

  std::vector<int> layers = traced.layers;
  for (int& kind : layers) ++kind;  // past the embedding
  towers.list.push_back({[](const Training& training) { return training.seq_len; }, traced.stream,
                         std::move(layers)});
}

}  // namespace autotune
