#include "profiler/fit/layer_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "profiler/fit/modelled_baseline.h"

namespace autotune {

bool same_layers(const Model& a, const Model& b) {
  const auto shape = [](const Model& m) {
    return std::tuple(m.hidden, m.ffn_hidden, m.heads, m.kv_heads, m.head_dim, m.vocab, m.gated_mlp,
                      m.dropout, m.head, m.norm, m.activation, m.positions, m.qk_norm, m.post_norms,
                      m.parallel_residual, m.attention_sinks, m.sliding_window, m.top_k,
                      m.expert_ffn_hidden, m.shared_expert_ffn_hidden, m.shared_expert_gate,
                      m.q_lora_rank, m.kv_lora_rank, m.qk_rope_head_dim, m.v_head_dim,
                      m.attention_output_gate, m.index_top_k, m.index_heads, m.index_head_dim,
                      m.linear_value_heads, m.linear_key_heads, m.linear_key_head_dim,
                      m.linear_value_head_dim, m.block_pattern, m.mamba_heads, m.mamba_head_dim,
                      m.mamba_state_dim, m.mamba_groups, m.mamba_chunk, m.conv_kernel);
  };
  const auto variants = [](const Model& m) {
    return std::tie(m.layer_types, m.layer_pattern, m.traced, m.window_chunked, m.pre_norms,
                    m.qk_norm_kind, m.value_norm, m.keys_as_values, m.qkv_clip,
                    m.attention_head_gate, m.soft_cap, m.residual_streams, m.expert_latent,
                    m.expert_norms, m.router_scales_inputs, m.output_lora_rank, m.output_groups,
                    m.compress_ratio, m.index_block, m.norm_in_fp32, m.router_in_fp32,
                    m.joined_projections);
  };
  return shape(a) == shape(b) && variants(a) == variants(b);
}

namespace {

// The first setting in which the jobs' layers run differently; empty if there is none.
std::string difference(const Training& measured, const Training& wanted) {
  if (measured.framework != wanted.framework)
    return fmt::format("framework: {}", name_of(measured.framework));
  if (measured.precision != wanted.precision)
    return fmt::format("precision: {}", name_of(measured.precision));
  if (measured.attention != wanted.attention)
    return fmt::format("attention: {}", name_of(measured.attention));
  if (measured.fused_kernels != wanted.fused_kernels)
    return fmt::format("fused_kernels: {}", measured.fused_kernels == true);
  if (measured.lora != wanted.lora) return measured.lora.rank > 0 ? "another lora" : "no lora";
  if (((measured.frozen | wanted.frozen) & frozen::language) != 0) return "no frozen decoder";
  if (measured.precision == Precision::fp8 && measured.fp8_recipe != wanted.fp8_recipe)
    return fmt::format("fp8_recipe: {}", name_of(measured.fp8_recipe));
  if (measured.capacity_factor != wanted.capacity_factor)
    return fmt::format("capacity_factor: {}", measured.capacity_factor);
  return {};
}

LayerUse use_of(const LayerSubject& subject, const Problem& problem) {
  const Training& measured = subject.job.training;
  if (!same_layers(subject.job.model, problem.model)) {
    return {.caveat = fmt::format("The profile's layers are those of another model, {}.",
                                  subject.job.model.name)};
  }
  if (const std::string other = difference(measured, problem.training); !other.empty()) {
    const auto is_fp32 = [](const Training& each) { return each.precision == Precision::fp32; };
    return {.gemm_times = subject.timed && is_fp32(measured) == is_fp32(problem.training),
            .caveat = fmt::format("The profile's layers ran with {}, so their memory is not this "
                                  "job's; `autotune profile --run` measures your own script.",
                                  other)};
  }
  LayerUse use{
      .activations = true, .loss = measured.loss == problem.training.loss, .times = subject.timed};
  if (!use.loss) use.caveat = fmt::format("The profile's loss was {}.", name_of(measured.loss));
  if (!use.times) use.caveat = "The profile's layers were timed on another kind of device.";
  return use;
}

Corrections corrections_of(const LayerFit& fit, const std::vector<ModelledBaseline>& modelled) {
  std::array<std::vector<double>, kQuantities> listed;
  for (const ModelledBaseline& baseline : modelled) {
    const std::array bytes = baseline.bytes();
    for (std::size_t i = 0; i < kQuantities; ++i) listed.at(i).push_back(bytes.at(i));
  }
  Corrections corrections;
  for (std::size_t i = 0; i < kQuantities; ++i)
    corrections.values.at(i) = {fit.bytes.at(i), fit_coefficients(fit.baselines, listed.at(i))};
  return corrections;
}

PassSlowdowns slowdowns_of(const LayerFit& fit, const ModelledBaseline& first,
                           std::size_t forward_phase, const LayerUse& use) {
  const auto slowdown_of = [&](std::size_t phase) {
    const Slowdown listed = first.seconds_by_cause(phase);
    Slowdown slowdown;
    for (const auto& [name, cause] : kSlowdownCauses) {
      const bool used = use.times || (use.gemm_times && cause == &Slowdown::gemm);
      const Seconds seconds = fit.seconds.at(phase).*cause;
      if (used && seconds > 0 && listed.*cause > 0) slowdown.*cause = seconds / listed.*cause;
    }
    return slowdown;
  };
  return {slowdown_of(forward_phase), slowdown_of(forward_phase + 1)};
}

}  // namespace

bool same_subject(const LayerSubject& a, const LayerSubject& b) {
  return same_layers(a.job.model, b.job.model) && a.job.training.loss == b.job.training.loss &&
         difference(a.job.training, b.job.training).empty() && a.timed == b.timed &&
         a.collectives == b.collectives && a.on_cpu == b.on_cpu && a.timed_on == b.timed_on;
}

// MoE layers come last, and are the commoner kind: they give what both kinds share.
LayerUse apply_layers(const LayerProfile& profile, Problem& problem) {
  LayerUse use = use_of(profile.subject, problem);
  if (!use.any()) return use;
  MeasuredLayers layers{.corrects_memory = use.activations,
                        .least_tp = profile.fits.at(0).baselines.at(0).tp};
  for (const LayerFit& fit : profile.fits) {
    std::vector<ModelledBaseline> modelled;
    for (const Baseline& baseline : fit.baselines) {
      modelled.emplace_back(profile.subject.job, baseline, problem.calibration);
      layers.least_tp = std::min(layers.least_tp, baseline.tp);
      layers.most_tp = std::max(layers.most_tp, baseline.tp);
      layers.most_tokens = std::max(layers.most_tokens, tokens_of(baseline));
    }
    const bool moe = fit.baselines.front().moe;
    const ModelledBaseline& first = modelled.front();
    (moe ? layers.moe : layers.mlp) = layers.attention = slowdowns_of(fit, first, 0, use);
    layers.embedding = slowdowns_of(fit, first, 2, use);
    layers.head = slowdowns_of(
        fit, first, 4, {.times = use.times && use.loss, .gemm_times = use.times || use.gemm_times});
    if (!use.activations) continue;

    (moe ? layers.moe_bytes : layers.dense_bytes) = layers.end_bytes =
        corrections_of(fit, modelled);
    layers.optimizer_bytes =
        layers.end_bytes[Quantity::optimizer_peak].measured.fixed / first.whole_parameters();
    if (!use.loss) layers.end_bytes[Quantity::loss] = layers.end_bytes[Quantity::loss_peak] = {};
  }
  problem.layers = layers;
  return use;
}

}  // namespace autotune
