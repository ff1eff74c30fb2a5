#include "model/transformers.h"

#include "model/blocks.h"
#include "model/framework.h"
#include "model/unit_cost.h"
#include "model/units.h"

namespace autotune {

bool loads_from_transformers(const Training& training) {
  const FrameworkTraits& traits = traits_of(training.framework);
  return traits.transformers_modules || (traits.runs_peft && training.loss != Loss::parallel);
}

bool caps_scores(const Model& model) { return model.post_norms && !model.qk_norm; }

bool has_sdpa(const Model& model) { return !model.attention_sinks && !caps_scores(model); }

bool runs_sdpa(const Training& training, const Layout& layout) {
  if (!loads_from_transformers(training)) return false;
  // PyTorch's cp works only through sdpa, which has a FlashAttention 2 of its own.
  const bool torch_cp = layout.cp > 1 && training.framework == Framework::transformers;
  return training.attention == Attention::cudnn || training.attention == Attention::flash1 ||
         (training.attention == Attention::flash2 && torch_cp);
}

Attention loadable_attention(const Model& model, const Training& training,
                             Architecture architecture, Attention usual) {
  if (!loads_from_transformers(training) || usual == Attention::unfused) return usual;
  if (model.attention_sinks)
    return architecture == Architecture::hopper ? Attention::flash3 : Attention::unfused;
  if (training.document_len > 0 || !has_sdpa(model)) return Attention::flash2;
  // Gemma 3's checkpoints that read images refuse FlashAttention.
  if (model.post_norms) return architecture == Architecture::cdna3 ? usual : Attention::cudnn;
  const bool windowed = model.sliding_window > 0 && model.sliding_window <= training.seq_len;
  return windowed ? Attention::flash2 : usual;
}

// GPT-2 has none. gpt-oss's splits only the embedding, and the others' leave out the recurrent
// layers or Qwen's shared expert.
bool has_tp_plan(const Model& model) {
  return model.positions != Positions::learned && !model.attention_sinks &&
         !has_block(model, BlockKind::recurrent) && model.block_pattern.empty() &&
         !model.shared_expert_gate;
}

bool shards_while_loading(const Training& training, const Layout& layout) {
  return training.framework == Framework::transformers && layout.tp > 1 && layout.dp > 1 &&
         layout.zero_stage > 0;
}

// Any layers will do if all are alike, but for the last: it would be rebuilt beside all the others.
int recompute_stride(const Model& model, int layers) {
  if (layers == 0 || layers >= model.layers) return 1;
  for (int layer = 1; layer < model.layers; ++layer) {
    if (unit_of(layer_kind(model, layer)) != unit_of(layer_kind(model, 0))) return 0;
  }
  for (int stride = 2; stride <= model.layers; ++stride) {
    if (ceil_div(model.layers, stride) == layers && (model.layers - 1) % stride != 0) return stride;
  }
  return 0;
}

}  // namespace autotune
