#include "model/blocks.h"

#include "model/attention_block.h"
#include "model/autocast.h"
#include "model/end_blocks.h"
#include "model/lora.h"
#include "model/mlp_block.h"
#include "model/recurrent_block.h"

namespace autotune {
namespace {

// An MTP layer first joins the next token's embedding to the last layer's output.
void add_mtp_merge(Shard& shard) {
  const double hidden = shard.problem.model.hidden;
  for (const char* name : {"mtp_embedding_norm", "mtp_hidden_norm"}) {
    shard.input();
    shard.norm(name, shard.local_tokens, hidden);
  }
  shard.column_linear("mtp_projection", {2 * hidden, hidden});
  shard.exchange("tp_gather",
                 {Group::tp, shard.tokens * hidden * shard.element, Collective::all_gather});
  shard.add("mtp_final_norm", Elementwise{.kernels = 0}).parameters =
      shard.problem.model.norm == Norm::layer ? 2 * hidden : hidden;
}

void add_block(Shard& shard, BlockKind kind) {
  const Problem& problem = shard.problem;
  switch (kind) {
    case BlockKind::embedding:
      return add_embedding(shard);
    case BlockKind::attention:
      return add_attention(shard, 0);
    case BlockKind::windowed_attention:
      return add_attention(shard, problem.model.sliding_window);
    case BlockKind::recurrent:
      return problem.model.mamba_heads > 0 ? add_mamba(shard) : add_delta_net(shard);
    case BlockKind::mlp:
      return add_mlp(shard);
    case BlockKind::moe:
      return add_moe(shard);
    case BlockKind::mtp_merge:
      return add_mtp_merge(shard);
    case BlockKind::head:
      return add_head(shard);
  }
}

// In transformers, Qwen3-Next's and Nemotron-H's norms apply their weight before they cast back, so
// they keep the unscaled result in fp32. Nemotron-H's router keeps an fp32 copy of its input.
void widen_norms(const Shard& shard, Block& block) {
  const Model& model = shard.problem.model;
  const bool single = !model.block_pattern.empty();
  if (!(single || model.attention_output_gate) || shard.modeling() != Modeling::llama) return;
  const double more = kFp32Bytes - shard.element;
  const double head = shard.tokens * model.head_dim / shard.layout.tp * more;
  const double hidden = shard.local_tokens * model.hidden;
  for (Operator& op : block) {
    if (op.name == "q_norm") {
      op.kept += head * model.heads;
    } else if (op.name == "k_norm") {
      op.kept += head * model.kv_heads;
    } else if (op.name.ends_with("_norm") && op.name != "gated_norm") {
      op.kept += hidden * more;
    } else if (op.name == "router" && single && more > 0) {
      op.kept += hidden * kFp32Bytes;
    }
  }
}

bool in_pattern(const Model& model, BlockKind kind) {
  const auto has = [&model](char block) {
    return model.block_pattern.find(block) != std::string::npos;
  };
  switch (kind) {
    case BlockKind::attention:
      return has('*');
    case BlockKind::recurrent:
      return has('M');
    case BlockKind::mlp:
      return has('-');
    case BlockKind::moe:
      return has('E');
    default:
      return kind == BlockKind::embedding || kind == BlockKind::head;
  }
}

}  // namespace

bool has_block(const Model& model, BlockKind kind) {
  if (!model.block_pattern.empty()) return in_pattern(model, kind);
  const int every = model.full_attention_every;
  switch (kind) {
    case BlockKind::attention:
      return !has_local_layers(model) || (every > 0 && every <= model.layers);
    case BlockKind::windowed_attention:
    case BlockKind::recurrent:
      return layer_kind(model, 0).mixer == kind;
    case BlockKind::mlp:
      return !layer_kind(model, 0).moe;
    case BlockKind::moe:
      return layer_kind(model, model.layers - 1).moe;
    case BlockKind::mtp_merge:
      return model.mtp_layers > 0;
    default:
      return true;
  }
}

std::string_view untimed_layers(const Model& model) {
  if (has_block(model, BlockKind::recurrent))
    return model.mamba_heads > 0 ? "Mamba 2" : "gated DeltaNet";
  return model.index_top_k > 0 ? "sparse attention" : "";
}

void describe(const Problem& problem, const Layout& layout, BlockKind kind, Block& block) {
  Shard shard(problem, layout, block);
  if (!has_block(problem.model, kind)) return;
  add_block(shard, kind);
  widen_norms(shard, block);
  if (autocasts(problem.training, layout)) apply_autocast(problem, block);
  if (problem.training.lora.rank > 0) apply_lora(problem, layout, kind, block);
}

}  // namespace autotune
