#include "model/core/transformers.h"

#include "model/core/architecture.h"
#include "model/core/framework.h"

namespace autotune {

Family family_of(const Model& model) {
  if (model.attention_sinks && !model.norm_in_fp32.has_value()) return Family::gpt_oss;
  if (model.positions == Positions::learned) return Family::gpt2;
  if (model.norm == Norm::layer) return Family::neox;
  if (model.norm_in_fp32.value_or(model.post_norms)) return Family::gemma;
  return model.kv_lora_rank > 0 ? Family::deepseek : Family::llama;
}

bool loads_from_transformers(const Training& training) {
  const FrameworkSpec& spec = spec_of(training.framework);
  return spec.transformers_modules || (spec.loads_transformers && training.loss != Loss::parallel);
}

bool may_run_all_experts(const Model& model, const Training& training) {
  return model.router_scales_inputs && loads_from_transformers(training);
}

bool caps_scores(const Model& model) {
  if (model.soft_cap != SoftCap::automatic) return model.soft_cap == SoftCap::all;
  return model.post_norms && !model.qk_norm;
}

bool caps_logits(const Model& model) {
  return model.soft_cap == SoftCap::logits || caps_scores(model);
}

// Its kernels have no chunks, no chosen blocks, no heads as wide as Gemma 4's, and with sinks no
// values narrower than the keys. The one model that gates its heads does not offer them.
bool has_flash(const Model& model) {
  const bool narrow_values = model.kv_lora_rank == 0 && model.v_head_dim > 0;
  return !model.window_chunked && model.index_block == 0 && !model.value_norm &&
         !(model.attention_sinks && narrow_values) && model.output_lora_rank == 0 &&
         !model.attention_head_gate;
}

bool has_sdpa(const Model& model) { return !model.attention_sinks && !caps_scores(model); }

bool runs_sdpa(const Training& training, const Layout& layout) {
  if (!loads_from_transformers(training)) return false;
  // PyTorch's cp works only through sdpa, which has a FlashAttention 2 of its own.
  const bool torch_cp = layout.cp > 1 && spec_of(training.framework).transformers_modules;
  return training.attention == Attention::cudnn || training.attention == Attention::flash1 ||
         (training.attention == Attention::flash2 && torch_cp);
}

Attention loadable_attention(const Model& model, const Training& training,
                             Architecture architecture, Attention usual) {
  if (!loads_from_transformers(training) || usual == Attention::unfused) return usual;
  if (!has_flash(model)) {
    if (!has_sdpa(model)) return Attention::unfused;
    return is_amd(architecture) ? Attention::flash1 : Attention::cudnn;
  }
  if (model.attention_sinks)
    return architecture == Architecture::hopper ? Attention::flash3 : Attention::unfused;
  if (training.document_len > 0 || !has_sdpa(model)) return Attention::flash2;
  // Gemma 3's checkpoints that read images refuse FlashAttention.
  if (model.post_norms && model.pre_norms && model.qk_norm)
    return is_amd(architecture) ? usual : Attention::cudnn;
  const bool windowed = model.sliding_window > 0 && model.sliding_window <= training.seq_len;
  return windowed ? Attention::flash2 : usual;
}

// GPT-2 has none. gpt-oss's splits only the embedding, and the others' leave out the recurrent
// layers or Qwen's shared expert. Some gather a projection's outputs, so that every rank keeps all
// heads or the whole MLP. Llama 4's splits the experts too.
bool has_tp_plan(const Model& model) {
  const bool gathers = (model.qk_norm && model.qk_norm_kind == QkNormKind::projection) ||
                       model.index_block > 0 || model.attention_head_gate ||
                       model.joined_projections != JoinedProjections::none;
  return !gathers && !model.router_scales_inputs && model.output_lora_rank == 0 &&
         model.positions != Positions::learned && !model.attention_sinks &&
         (model.linear_value_heads == 0 || model.full_attention_every == 1) &&
         model.block_pattern.empty() && !model.shared_expert_gate;
}

bool shards_while_loading(const Training& training, const Layout& layout) {
  return spec_of(training.framework).transformers_modules && layout.tp > 1 && layout.dp > 1 &&
         layout.zero_stage > 0;
}

}  // namespace autotune
