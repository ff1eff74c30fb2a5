#pragma once

// What the transformers library can do with a model.

#include "autotune/job.h"

namespace autotune {

// Its modeling files, as far as they keep different tensors.
enum class Family { none, llama, gpt2, neox, gemma, deepseek, gpt_oss };

// A tile of TRL's chunked loss.
inline constexpr double kTileTokens = 4096;
inline constexpr double kTileVocabulary = 32768;

// A job has no model_type, but each family has a feature that the others lack. A model that states
// norm_in_fp32 is written as Gemma is if so, and otherwise as Llama is.
Family family_of(const Model& model);

// DeepSpeed also trains other models, which show by their vocabulary-parallel loss.
bool loads_from_transformers(const Training& training);

// Llama 4 gives every token to every expert, unless ep spreads them.
bool may_run_all_experts(const Model& model, const Training& training);

// Gemma 2 passes its attention scores and its logits through a tanh.
bool caps_scores(const Model& model);

// Gemma 4 does so with its logits alone.
bool caps_logits(const Model& model);

// Whether transformers can load FlashAttention 2 or 3 for the model.
bool has_flash(const Model& model);

// PyTorch's scaled_dot_product_attention knows neither sinks nor capped scores.
bool has_sdpa(const Model& model);

// Whether the job's attention runs through that function.
bool runs_sdpa(const Training& training, const Layout& layout);

// `usual`, the device's best kernel, or the nearest that transformers loads for the model and that
// needs no mask.
Attention loadable_attention(const Model& model, const Training& training,
                             Architecture architecture, Attention usual);

// Whether its tensor-parallel plan splits every layer but the routed experts.
bool has_tp_plan(const Model& model);

// Beside tp, transformers applies FSDP itself as it loads the model, and reduces in fp32.
bool shards_while_loading(const Training& training, const Layout& layout);

}  // namespace autotune
