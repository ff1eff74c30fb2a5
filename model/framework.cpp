#include "model/framework.h"

#include <array>

namespace autotune {
namespace {

constexpr unsigned kAdamBf16 = optimizer_bit(Optimizer::adam_bf16);
constexpr unsigned kAdam8Bit = optimizer_bit(Optimizer::adam_8bit);
constexpr unsigned kMuon = optimizer_bit(Optimizer::muon);

// docs/model.md names the release that each follows.
constexpr FrameworkTraits kMegatron{.megatron_rules = true,
                                    .replicates_kv_heads = true,
                                    .pads_vocabulary = true,
                                    .sharder = Sharder::megatron,
                                    .optimizers = kAdamBf16 | kMuon,
                                    .offloads_activations = true,
                                    .accumulates_in_gemm = true,
                                    .keeps_dummy_gradients = true,
                                    .always_fuses_norms = true,
                                    .regathers_inputs = true,
                                    .scatters_gradients = true,
                                    .overlaps_tp_gradients = true,
                                    .overlaps_sends = true,
                                    .overlaps_groups = true,
                                    .sequence_parallel = true};

constexpr FrameworkTraits kDeepSpeed{.interleaves = false,
                                     .passes_keys = false,
                                     .sharder = Sharder::deepspeed,
                                     .shards_in_groups = false,
                                     .runs_peft = true,
                                     .optimizers = kAdamBf16 | kAdam8Bit | kMuon,
                                     .offloads_activations = true,
                                     .keeps_narrow_gradients = true,
                                     .grad_precision = GradPrecision::bf16,
                                     .loss = Loss::gathered};

// Its models are plain PyTorch, unless a library such as Liger replaces their modules.
constexpr FrameworkTraits kTransformers{.pipelines = false,
                                        .splits_sequence = false,
                                        .exchanges_heads = false,
                                        .recomputes_modules = false,
                                        .recomputes_core_attn = false,
                                        .shards_optimizer_alone = false,
                                        .shards_span_cp = true,
                                        .runs_peft = true,
                                        .optimizers = kAdamBf16 | kAdam8Bit,
                                        .offloads_activations = true,
                                        .wraps_tables = true,
                                        .defers_reduction = true,
                                        .transformers_modules = true,
                                        .ends_rerun_early = true,
                                        .drops_logits = true,
                                        .fused_kernels = false,
                                        .zero_stage = 3,
                                        .grad_precision = GradPrecision::bf16,
                                        .loss = Loss::gathered};

constexpr FrameworkTraits kFsdp{.pipelines = false,
                                .optimizers = kAdam8Bit,
                                .offloads_activations = true,
                                .always_fuses_norms = true,
                                .zero_stage = 3,
                                .grad_precision = GradPrecision::bf16,
                                .loss = Loss::gathered};

constexpr FrameworkTraits kTorchtitan{.shares_across_stages = false,
                                      .has_ring = false,
                                      .tp_joins_ep = true,
                                      .shards_optimizer_alone = false,
                                      .shards_span_cp = true,
                                      .optimizers = kAdamBf16,
                                      .always_wraps = true,
                                      .wraps_tables = true,
                                      .always_fuses_norms = true,
                                      .sequence_parallel = true,
                                      .zero_stage = 3,
                                      .loss = Loss::chunked};

// It hands DeepSpeed's engine one chunk, so Megatron's interleaving is out of reach.
constexpr FrameworkTraits kMegatronDeepSpeed{.pads_vocabulary = true,
                                             .interleaves = false,
                                             .passes_keys = false,
                                             .recomputes_modules = false,
                                             .sharder = Sharder::deepspeed,
                                             .shards_experts = false,
                                             .shards_in_groups = false,
                                             .keeps_narrow_gradients = true,
                                             .regathers_inputs = true,
                                             .scatters_sends = true};

constexpr FrameworkTraits kNanotron{.interleaves = false,
                                    .exchanges_heads = false,
                                    .expert_parallel = false,
                                    .recomputes_modules = false,
                                    .recomputes_core_attn = false,
                                    .sharder = Sharder::none,
                                    .shards_in_groups = false,
                                    .keeps_narrow_gradients = true,
                                    .always_fuses_norms = true,
                                    .always_fuses_rotary = true,
                                    .regathers_inputs = true,
                                    .releases_gathers_late = true,
                                    .loss_copies_logits = true,
                                    .overlaps_tp_gradients = true,
                                    .sequence_parallel = true};

// Plain PyTorch, with none of the savings above.
constexpr FrameworkTraits kOther{.replicates_kv_heads = true,
                                 .optimizers = kAdamBf16 | kAdam8Bit | kMuon,
                                 .offloads_activations = true,
                                 .copies_heads = true};

// In the order of the enumerators. The Hugging Face Trainer is taken to run on FSDP.
constexpr std::array kTraits{kMegatron,     kDeepSpeed,         kFsdp,     kTorchtitan,
                             kTransformers, kMegatronDeepSpeed, kNanotron, kOther};

}  // namespace

const FrameworkTraits& traits_of(Framework framework) {
  return kTraits.at(static_cast<std::size_t>(framework));
}

}  // namespace autotune
