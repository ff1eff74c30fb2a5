#include <algorithm>
#include <cmath>

#include "model/core/judge.h"
#include "model/core/transformers.h"
#include "model/layers/autocast.h"
#include "model/layers/blocks/streams.h"

namespace autotune {
namespace {

constexpr double kVocabularyMultiple = 128;  // Megatron's --make-vocab-size-divisible-by
constexpr double kLossPieces = 8;            // torchtitan's and torchtune's default

double padded_vocabulary(const Shard& shard) {
  const double multiple = shard.layout.tp * (shard.spec.pads_vocabulary ? kVocabularyMultiple : 1);
  return std::ceil(shard.model.vocab / multiple) * multiple;
}

void count_vocabulary(const Shard& shard, Operator& op) {
  const Model& model = shard.model;
  op.parameters = std::ceil(1.0 * model.vocab / shard.layout.tp) * model.hidden;
  op.padding = padded_vocabulary(shard) / shard.layout.tp * model.hidden - op.parameters;
}

// `logits` counts this rank's share. Traffic is in bytes for each logit, summed over the kernels.
void add_loss(Shard& shard, double logits) {
  const double narrow = logits * shard.element;
  const double wide = logits * kFp32Bytes;
  const double tp = shard.layout.tp;
  const auto add = [&shard](Elementwise work, double kept, double forward, double backward) {
    Operator& op = shard.add("loss", work);
    op.kept = kept;
    op.forward_transient = forward;
    op.backward_transient = backward;
    op.logits = true;
  };
  const Loss loss = shard.problem.training.loss;
  const bool whole = loss == Loss::parallel && tp == 1 && shard.spec.splits_loss_by_tp_alone;
  switch (whole ? Loss::gathered : loss) {
    case Loss::gathered: {  // cast and log-softmax, each with a gradient
      const double held = shard.spec.drops_logits ? 0 : narrow;
      const bool smoothed = shard.problem.training.label_smoothing > 0;
      // A fused kernel reads a shifted copy of the fp32 logits, and overwrites it with the
      // gradient.
      const bool fused =
          shard.spec.transformers_modules && shard.problem.fuses_kernels() && !smoothed;
      if (caps_logits(shard.model) && loads_from_transformers(shard.problem.training))
        add({6 * narrow * tp, 7 * narrow * tp, 3}, narrow * tp, 0, 0);
      shard.exchange("logits_gather", {Group::tp, narrow * tp, Collective::all_gather});
      if (tp > 1) {  // the ranks' parts arrive one after another, and are copied side by side
        shard.add("logits_join", Elementwise{2 * narrow * tp, 2 * narrow}).forward_transient =
            2 * narrow * tp;
      }
      if (fused) {
        add({18 * logits * tp, 22 * logits * tp, 3}, wide * tp, wide * tp, wide * tp);
      } else {
        add({18 * logits * tp, 22 * logits * tp, 4}, (held + wide) * tp,
            (narrow - held + wide) * tp, 2 * wide * tp);
      }
      // Smoothing shifts a copy of the logits, and negates their log-softmax.
      if (smoothed) add({20 * logits * tp, 24 * logits * tp, 4}, 0, 3 * wide * tp, 3 * wide * tp);
      break;
    }
    case Loss::fused:  // the gradient overwrites the logits
      add({3 * narrow, 2 * narrow, 3}, narrow, 0, 0);
      break;
    case Loss::chunked:
      add({3 * narrow, 2 * narrow, 3 * static_cast<int>(kLossPieces)}, 0,
          (narrow + wide) / kLossPieces, (narrow + wide) / kLossPieces);
      break;
    default: {  // cast, max, subtract, exp, sum and divide; then scale and cast
      const bool scores = shard.problem.scores_tokens;  // the logits stay beside the softmax
      add({38 * logits, 14 * logits, 12}, wide + (scores ? narrow : 0),
          scores || shard.spec.loss_copies_logits ? wide : narrow, scores ? wide : narrow);
    }
  }
  shard.exchange("loss_sums", {Group::tp, shard.tokens * kFp32Bytes, Collective::all_reduce,
                               Collective::none, 3});
}

// TRL folds each tile of logits into running sums. Its backward pass computes the tile again, and
// accumulates both gradients in fp32.
void tile_loss(Shard& shard, Operator& head, double vocabulary) {
  const double hidden = shard.model.hidden;
  const double tile = std::min(shard.tokens, kTileTokens) * kTileVocabulary * shard.element;
  const Lora& lora = shard.problem.training.lora;
  const bool trained = lora.rank == 0 || (lora.modules_to_save & tables::lm_head) != 0;
  const double rows = shard.tokens + (trained ? vocabulary : 0);
  std::get<Matmul>(head.work).repeats_forward = true;
  head.forward_transient = tile;
  head.backward_transient += tile + rows * hidden * kFp32Bytes;
  const double logits = shard.tokens * vocabulary * shard.element;
  const double tiles =
      std::ceil(shard.tokens / kTileTokens) * std::ceil(vocabulary / kTileVocabulary);
  shard.add("loss", Elementwise{logits, 2 * logits, static_cast<int>(tiles)}).logits = true;
}

// Under tp, TRL gathers the head's weights, and every rank computes all logits.
void add_gathered_head(Shard& shard, double vocabulary) {
  const double hidden = shard.model.hidden;
  const double whole = vocabulary * hidden * weight_bytes(shard.problem, shard.layout);
  shard.exchange("head_gather", {Group::tp, whole, Collective::all_gather});
  Operator& head = shard.linear({"head", Role::head}, shard.tokens, {hidden, vocabulary});
  count_vocabulary(shard, head);
  head.logits = true;
  head.kept = whole;
  tile_loss(shard, head, vocabulary);
}

// The backward pass makes a dense gradient of the whole table, and adds it to the buffer.
void add_embedding(Shard& shard) {
  const Model& model = shard.model;
  const double bytes = shard.tokens * model.hidden * shard.element;
  const double table = padded_vocabulary(shard) / shard.layout.tp * model.hidden;
  const double accumulate = table * 2 * (shard.element + shard.problem.gradient_bytes());
  Operator& lookup =
      shard.add({"embedding", Role::lookup},
                Elementwise{4 * bytes, 3 * bytes + accumulate, 3, StreamKernel::lookup});
  count_vocabulary(shard, lookup);
  lookup.forward_transient = 2 * bytes;
  lookup.backward_transient = table * shard.element + bytes;
  if (shard.spec.transformers_modules) {
    // PyTorch's tensor parallelism cuts a rank's rows from the gradient of all of them. A tied
    // head's gradient waits for this one, and their sum is a third.
    const double whole = shard.layout.tp > 1 ? shard.layout.tp : 0;
    const double tied = model.tied_embeddings && model.head == 0 ? 2 : 0;
    lookup.backward_transient += (whole + tied) * table * shard.element;
  }
  if (shard.layout.sequence_parallel) {
    shard.exchange("tp_scatter",
                   {Group::tp, bytes, Collective::reduce_scatter, Collective::all_gather});
  } else {
    shard.exchange("tp_reduce", {Group::tp, bytes, Collective::all_reduce});
  }
  if (model.positions == Positions::learned) {
    shard.add({"positions", Role::positions}, Elementwise{3 * bytes, 2 * bytes, 2}).parameters =
        1.0 * model.max_positions * model.hidden;
  }
  if (model.dropout) shard.residual("embedding_dropout");
}

void add_head(Shard& shard) {
  const Model& model = shard.model;
  const double hidden = model.hidden;
  shard.use_fp8(false);
  add_head_input(shard);
  shard.norm({"final_norm", Role::input_norm}, shard.local_tokens, hidden);
  if (model.head > 0) {
    shard.linear({"score", Role::score}, shard.local_tokens, {hidden, 1.0 * model.head});
    return;
  }
  const double vocabulary = padded_vocabulary(shard);
  if (shard.problem.tiles_loss() && shard.layout.tp > 1)
    return add_gathered_head(shard, vocabulary);
  const double logits = shard.tokens * vocabulary / shard.layout.tp;
  const double held = shard.problem.training.loss == Loss::chunked ? logits / kLossPieces : logits;
  Operator& head = shard.column_linear({"head", Role::head}, {hidden, vocabulary});
  count_vocabulary(shard, head);
  head.logits = true;
  if (shard.problem.tiles_loss()) return tile_loss(shard, head, vocabulary);
  head.forward_transient = held * shard.element;
  head.backward_transient += held * shard.element;
  if (shard.trains) add_loss(shard, logits);
}

// An MTP layer first joins the next token's embedding to the last layer's output.
void add_mtp_merge(Shard& shard) {
  const double hidden = shard.model.hidden;
  for (const char* label : {"mtp_embedding_norm", "mtp_hidden_norm"}) {
    shard.input();
    shard.norm({label, Role::other_norm}, shard.local_tokens, hidden);
  }
  shard.column_linear("mtp_projection", {2 * hidden, hidden});
  shard.exchange("tp_gather",
                 {Group::tp, shard.tokens * hidden * shard.element, Collective::all_gather});
  shard.add({"mtp_final_norm", Role::other_norm}, Elementwise{.kernels = 0}).parameters =
      shard.model.norm == Norm::layer ? 2 * hidden : hidden;
}

void check_mtp_merge(Judge& judge, const Problem& problem, const Model& model,
                     const Layout& layout) {
  if (problem.spec().even_splits)
    judge.divides("layout.tp", layout.tp, model.hidden, "the {} outputs of the MTP projection");
}

}  // namespace

const BlockKind kEmbedding{Part::embedding, add_embedding};
const BlockKind kMtpMerge{Part::mtp_merge, add_mtp_merge, check_mtp_merge};
const BlockKind kHead{.part = Part::head, .describe = add_head, .matrices = [](const Model& model) {
                        return model.tied_embeddings ? 0 : matrix_bits(Matrix::head);
                      }};

}  // namespace autotune
