#pragma once

// The words that job files, tables and JSON use for each enumeration.

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "autotune/job.h"

namespace autotune {

template <class... Words>
constexpr auto words(Words... each) {
  return std::array<std::string_view, sizeof...(each)>{each...};
}

// In the order of the enumerators.
constexpr auto names(Norm /*tag*/) { return words("rms", "layer", "weightless"); }
constexpr auto names(QkNormKind /*tag*/) { return words("head", "projection", "weightless"); }
constexpr auto names(SoftCap /*tag*/) { return words("auto", "none", "logits", "all"); }
constexpr auto names(JoinedProjections /*tag*/) { return words("none", "mlp", "all"); }
constexpr auto names(LayerMixer /*tag*/) { return words("attention", "linear", "none"); }
constexpr auto names(LayerMlp /*tag*/) { return words("auto", "dense", "experts", "none"); }
constexpr auto names(Activation /*tag*/) { return words("auto", "silu", "gelu", "squared-relu"); }
constexpr auto names(Positions /*tag*/) { return words("rotary", "learned", "none"); }
constexpr auto names(RotaryScaling /*tag*/) {
  return words("none", "linear", "llama3", "yarn", "other");
}
constexpr auto names(RouterScore /*tag*/) { return words("softmax", "sigmoid"); }
constexpr auto names(Architecture /*tag*/) {
  return words("volta", "turing", "ampere", "ada", "blackwell-rtx", "hopper", "blackwell", "cdna3",
               "cdna4");
}
std::span<const std::string_view> names(Framework /*tag*/);  // from the specs
constexpr auto names(Precision /*tag*/) { return words("bf16", "fp16", "fp8", "fp32", "nvfp4"); }
constexpr auto names(GradPrecision /*tag*/) { return words("auto", "fp32", "bf16"); }
constexpr auto names(Attention /*tag*/) {
  return words("auto", "unfused", "flash1", "flash2", "flash3", "cudnn");
}
constexpr auto names(Loss /*tag*/) {
  return words("auto", "gathered", "parallel", "fused", "chunked");
}
constexpr auto names(Dispatcher /*tag*/) { return words("auto", "all-to-all", "deepep"); }
constexpr auto names(Recompute /*tag*/) { return words("none", "selective", "full", "per-op"); }
constexpr auto names(CpExchange /*tag*/) {
  return words("ring", "all-to-all", "all-gather", "two-level");
}
constexpr auto names(PipelineSchedule /*tag*/) {
  return words("1f1b", "gpipe", "zero-bubble", "zbv", "dualpipev");
}
constexpr auto names(Optimizer /*tag*/) { return words("adam", "adam-bf16", "adam-8bit", "muon"); }
constexpr auto names(Fp8Recipe /*tag*/) {
  return words("tensorwise", "delayed", "blockwise", "mxfp8");
}
constexpr auto names(BasePrecision /*tag*/) { return words("bf16", "int8", "int4"); }
constexpr auto names(Engine /*tag*/) { return words("vllm", "sglang", "trtllm"); }
constexpr auto names(WeightPrecision /*tag*/) {
  return words("auto", "bf16", "fp16", "fp8", "int8", "int4", "mxfp4", "nvfp4");
}
constexpr auto names(Matrix /*tag*/) {
  return words("expert_fc1", "expert_fc2", "fc1", "fc2", "shared_fc1", "shared_fc2", "qkv",
               "q_down", "kv_down", "q_up", "kv_up", "indexer", "attention_output", "mixer_in",
               "mixer_out", "expert_latent", "head");
}
constexpr auto names(KvPrecision /*tag*/) {
  return words("auto", "bf16", "fp16", "fp8", "int8", "int4");
}
constexpr auto names(TokenExchange /*tag*/) {
  return words("none", "all-gather", "all-to-all", "deepep");
}
constexpr auto names(JobKind /*tag*/) { return words("training", "serving", "rl"); }
constexpr auto names(RlAlgorithm /*tag*/) { return words("grpo", "ppo", "dpo"); }
constexpr auto names(RlLibrary /*tag*/) { return words("auto", "verl", "nemo-rl", "slime", "trl"); }
constexpr auto names(RlPlacement /*tag*/) { return words("auto", "colocated", "split"); }
constexpr auto names(TrainerOffload /*tag*/) { return words("auto", "none", "optimizer", "all"); }
constexpr auto names(Offload /*tag*/) {
  return words("none", "optimizer", "parameters", "activations", "optimizer+activations", "all");
}

template <class Enum>
constexpr std::string_view name_of(Enum value) {
  const auto all = names(value);
  const auto index = static_cast<std::size_t>(value);
  return index < all.size() ? all[index] : "unknown";
}

// In the order of the bits.
inline constexpr auto kModuleNames =
    words("core_attn", "layernorm", "mla_up_proj", "mlp", "moe", "moe_act", "shared_experts");

inline constexpr auto kTargetNames =
    words("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj");

inline constexpr auto kGraphNames = words("attention", "mlp", "router", "mamba", "step");

// In their order in a step.
inline constexpr auto kRlPhaseNames =
    words("generation", "reward", "old_logprobs", "reference_logprobs", "values", "critic_update",
          "update", "weight_sync");

inline constexpr auto kTableNames = words("embed_tokens", "lm_head");
inline constexpr auto kFrozenNames = words("vision", "projector", "language");

inline std::string join_bits(unsigned set, std::span<const std::string_view> names_of_bits) {
  std::string text;
  for (std::size_t bit = 0; bit < names_of_bits.size(); ++bit) {
    if ((set >> bit & 1U) == 0) continue;
    if (!text.empty()) text += ',';
    text += names_of_bits[bit];
  }
  return text;
}

inline std::string join_modules(Modules set) { return join_bits(set, kModuleNames); }

inline std::string join_targets(Targets set) {
  return set == targets::all_linear ? "all-linear" : join_bits(set, kTargetNames);
}

}  // namespace autotune
