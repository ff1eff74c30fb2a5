#include "model/hardware/factors.h"

#include <algorithm>
#include <array>
#include <utility>

namespace autotune {
namespace {

void scale_gemms(Problem& problem, double factor) {
  for (GemmCurve* curve : {&problem.calibration.gemm, &problem.calibration.gemm_fp8}) {
    curve->efficiency /= factor;
    curve->bandwidth /= factor;
    curve->latency_s *= factor;
    curve->depth_s *= factor;
  }
}

void scale_small_gemms(Problem& problem, double factor) {
  for (GemmCurve* curve : {&problem.calibration.gemm, &problem.calibration.gemm_fp8}) {
    curve->latency_s *= factor;
    curve->depth_ramp *= factor;
  }
}

void scale_attention(Problem& problem, double factor) {
  for (AttentionCurve* curve : {&problem.calibration.flash2, &problem.calibration.attention}) {
    curve->forward /= factor;
    curve->backward /= factor;
    curve->latency_s *= factor;
    curve->kv_passes *= factor;
  }
}

void scale_stream(Problem& problem, double factor) {
  problem.calibration.stream.bandwidth /= factor;
  problem.calibration.stream.latency_s *= factor;
}

void scale_launches(Problem& problem, double factor) {
  RunConstants& run = problem.calibration.run;
  for (Seconds* time_s : {&run.operator_host_s, &run.native_host_s, &run.expert_host_s})
    *time_s *= factor;
}

void scale_link_rate(LinkCurve& link, double factor) {
  for (double* rate : {&link.all_gather, &link.all_reduce, &link.all_to_all, &link.send})
    *rate /= factor;
}

void scale_link_latency(LinkCurve& link, double factor) {
  for (Seconds* time_s : {&link.latency_s, &link.hop_s, &link.ring_step_s}) *time_s *= factor;
}

void scale_nvlink(Problem& problem, double factor) {
  scale_link_rate(problem.calibration.scale_up, factor);
  scale_link_latency(problem.calibration.scale_up, factor);
}

void scale_network_latency(Problem& problem, double factor) {
  scale_link_latency(problem.calibration.network, factor);
  problem.calibration.run.ring_stall_s *= factor;
}

// A share must stay below its limit, so the factor is on its odds.
void scale_share(double& share, double limit, double factor) {
  share = factor * share / (1 + (factor - 1) * share / limit);
}

void scale_overlap(Problem& problem, double factor) {
  scale_share(problem.calibration.run.overlap_cost, 1, factor);
  scale_share(problem.calibration.run.fused_overlap_cost, 1, factor);
}

// The search's bounds hold up to a third.
void scale_host_overlap(Problem& problem, double factor) {
  scale_share(problem.calibration.run.host_serial, 1.0 / 3, factor);
}

void scale_network(Problem& problem, double factor) {
  scale_link_rate(problem.calibration.network, factor);
}

void scale_everything(Problem& problem, double factor) {
  for (const auto scale : {scale_gemms, scale_attention, scale_stream, scale_launches, scale_nvlink,
                           scale_network, scale_network_latency})
    scale(problem, factor);
  problem.calibration.run.chunk_host_s *= factor;
  problem.calibration.run.step_host_s *= factor;
}

void scale_stalls(Problem& problem, double factor) {
  problem.calibration.run.retry_slowdown *= factor;
  problem.calibration.run.refill_s *= factor;
}

void scale_cache(Problem& problem, double factor) {
  Slack& slack = problem.calibration.*problem.slack();
  for (double* share :
       {&slack.of_activations, &slack.of_logits, &slack.of_temporaries, &slack.of_gathered})
    *share *= factor;
}

ErrorBand& band_of(Problem& problem) { return problem.calibration.*problem.error_band(); }

template <bool kMoe>
void scale_range(Problem& problem, double factor) {
  if ((problem.model.experts > 0) != kMoe) return;
  band_of(problem).faster *= factor;
  band_of(problem).slower *= factor;
  problem.calibration.thin_evidence_error *= factor;
}

void scale_network_range(Problem& problem, double factor) {
  band_of(problem).faster_on_network *= factor;
  band_of(problem).slower_on_network *= factor;
}

template <auto kGroup, auto kMember>
void scale_constant(Problem& problem, double factor) {
  problem.calibration.*kGroup.*kMember *= factor;
}

using enum FactorOn;

constexpr auto kFactorKinds = std::to_array<FactorKind>({
    {"everything", time, "all times alike", scale_everything},
    {"gemm", time, "the time of GEMMs", scale_gemms},
    {"small_gemm", time, "a GEMM's fixed costs", scale_small_gemms},
    {"attention", time, "the time of fused attention", scale_attention},
    {"elementwise", time, "the time of memory-bound kernels", scale_stream},
    {"launch", time, "the host's time to launch kernels", scale_launches},
    {"launch_gaps", time, "the part of that which kernels do not hide", scale_host_overlap},
    {"micro_batch", time, "the host's time to start a micro-batch",
     scale_constant<&Calibration::run, &RunConstants::chunk_host_s>},
    {"step", time, "the host's time between steps",
     scale_constant<&Calibration::run, &RunConstants::step_host_s>},
    {"scale_up", time, "the time of transfers inside a node", scale_nvlink},
    {"all_reduce", time, "an all-reduce's time for each byte inside a node",
     [](Problem& problem, double factor) { problem.calibration.scale_up.all_reduce /= factor; }},
    {"network", time, "the network's time for each byte", scale_network},
    {"network_latency", time, "the network's time for each message", scale_network_latency},
    {kAcrossNodesFactor, time, "the time of a layer's collectives that leave the node"},
    {kDataParallelFactor, time, "the time to reduce gradients and gather weights"},
    {kBubbleFactor, time, "the time in which a pipeline fills and drains", nullptr, 1},
    {"overlap", time, "what overlapped communication costs", scale_overlap},
    {"straggling", time, "the wait for the slowest rank",
     scale_constant<&Calibration::run, &RunConstants::straggling>},
    {"allocator", time, "the allocator's stalls when memory is nearly full", scale_stalls},
    {"activations", memory, "the memory of activations and temporaries",
     scale_constant<&Calibration::memory, &MemoryScales::activations>},
    {"cache", memory, "the allocator's cache", scale_cache},
    {"needed", memory, "the least memory in which a job runs",
     scale_constant<&Calibration::memory, &MemoryScales::needed>},
    {"dense_range", doubt, "the width of step_s_range for dense models", scale_range<false>},
    {"moe_range", doubt, "the width of step_s_range for MoE", scale_range<true>},
    {"network_range", doubt, "what the network adds to step_s_range", scale_network_range},
    {"memory_error", doubt, "the standard deviation behind oom_risk",
     scale_constant<&Calibration::memory, &MemoryScales::error>},
});

}  // namespace

std::span<const FactorKind> factor_kinds() { return kFactorKinds; }

const FactorKind* find_factor(std::string_view name) {
  const auto* found = std::ranges::find(kFactorKinds, name, &FactorKind::name);
  return found == kFactorKinds.end() ? nullptr : found;
}

double factor_of(const Factors& factors, std::string_view name) {
  const auto found = factors.find(name);
  return found == factors.end() ? 1 : found->second;
}

namespace {

void scale_constants(Problem& problem, const Factors& factors) {
  for (const FactorKind& kind : kFactorKinds) {
    const auto given = factors.find(kind.name);
    const double change = (given == factors.end() ? 1 : given->second) /
                          factor_of(problem.calibration.factors, kind.name);
    if (change != 1 && kind.scale != nullptr) kind.scale(problem, change);
    if (kind.on == time && given != factors.end()) problem.calibration.untried = false;
  }
}

}  // namespace

void set_factors(Problem& problem, const Factors& factors) {
  scale_constants(problem, factors);
  problem.calibration.factors = factors;
}

// A fit does this very often, so the map's nodes are used again.
void set_factors(Problem& problem, const Calibration& given, const Factors& factors) {
  Factors nodes = std::exchange(problem.calibration.factors, {});
  problem.calibration = given;
  scale_constants(problem, factors);
  nodes = factors;
  problem.calibration.factors = std::move(nodes);
}

}  // namespace autotune
