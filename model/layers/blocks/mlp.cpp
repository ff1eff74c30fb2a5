#include "model/layers/blocks/mlp.h"
#include "model/core/judge.h"
#include "model/layers/blocks/streams.h"

namespace autotune {

Operator& add_feed_forward(Shard& shard, double width) {
  const Model& model = shard.model;
  const double hidden = model.hidden;
  const double up = model.gated_mlp ? 2 * width : width;
  const bool joined =
      model.joined_projections != JoinedProjections::none && shard.spec.transformers_modules;
  const int parts = model.gated_mlp && shard.spec.splits_projections && !joined ? 2 : 1;
  shard.column_linear({"fc1", Role::fc1}, {hidden, up, model.mlp_bias, parts}).kept =
      shard.tokens * up / shard.layout.tp * shard.element;
  shard.activation({"activation", Role::activation}, shard.tokens, width / shard.layout.tp);
  return shard.row_linear({"fc2", Role::fc2}, {width, hidden, model.mlp_bias});
}

void add_mlp_end(Shard& shard) {
  const Model& model = shard.model;
  shard.within(0);
  if (model.post_norms)
    shard.norm({"post_mlp_norm", Role::post_norm}, shard.local_tokens, model.hidden);
  add_block_residual(shard, "mlp_residual");
}

namespace {

void add_mlp(Shard& shard) {
  const Model& model = shard.model;
  if (!model.parallel_residual) add_block_input(shard);
  shard.overlap_tp(true);
  shard.within(modules::mlp);
  shard.pre_norm("mlp_norm");
  // Dropout, a norm or an adapter would keep something that comes after it.
  add_feed_forward(shard, model.ffn_hidden).spared =
      shard.spec.ends_rerun_early && !model.dropout && !model.post_norms &&
      model.residual_streams == 1 && shard.problem.training.lora.rank == 0;
  add_mlp_end(shard);
}

void check_mlp(Judge& judge, const Problem& problem, const Model& model, const Layout& layout) {
  if (problem.spec().even_splits)
    judge.divides("layout.tp", layout.tp, model.ffn_hidden, "the model's ffn_hidden of {}");
}

void check_mlp_fp8(Judge& judge, const Problem& problem, const Model& model, const Layout& layout) {
  check_fp8_side(judge, problem, model.ffn_hidden, layout.tp, "ffn_hidden");
}

}  // namespace

const BlockKind kMlp{Part::mlp, add_mlp, check_mlp, check_mlp_fp8,
                     [](const Model&) { return matrix_bits(Matrix::fc1, Matrix::fc2); }};

}  // namespace autotune
