#include "model/mlp_block.h"

namespace autotune {

Operator& add_feed_forward(Shard& shard, double width) {
  const Model& model = shard.problem.model;
  const double hidden = model.hidden;
  const double up = model.gated_mlp ? 2 * width : width;
  const int parts = model.gated_mlp && shard.problem.traits().runs_peft ? 2 : 1;
  shard.column_linear("fc1", {hidden, up, model.mlp_bias, parts}).kept =
      shard.tokens * up / shard.layout.tp * shard.element;
  shard.activation("activation", shard.tokens, width / shard.layout.tp);
  return shard.row_linear("fc2", {width, hidden, model.mlp_bias});
}

void add_mlp_end(Shard& shard) {
  const Model& model = shard.problem.model;
  shard.within(0);
  if (model.post_norms) shard.norm("post_mlp_norm", shard.local_tokens, model.hidden);
  shard.residual("mlp_residual");
}

void add_mlp(Shard& shard) {
  const Model& model = shard.problem.model;
  if (!model.parallel_residual) shard.input();
  shard.overlap_tp(true);
  shard.within(modules::mlp);
  shard.norm("mlp_norm", shard.local_tokens, model.hidden);
  // Dropout, a norm or an adapter would keep something that comes after it.
  add_feed_forward(shard, model.ffn_hidden).spared = shard.problem.traits().ends_rerun_early &&
                                                     !model.dropout && !model.post_norms &&
                                                     shard.problem.training.lora.rank == 0;
  add_mlp_end(shard);
}

}  // namespace autotune
