#include "model/framework.h"

#include <array>

namespace autotune {
namespace {

constexpr FrameworkTraits kMegatron{.megatron_rules = true,
                                    .replicates_kv_heads = true,
                                    .pads_vocabulary = true,
                                    .sharder = Sharder::megatron,
                                    .accumulates_in_gemm = true,
                                    .keeps_dummy_gradients = true,
                                    .always_fuses_norms = true,
                                    .regathers_inputs = true,
                                    .scatters_gradients = true,
                                    .overlaps_tp_gradients = true,
                                    .overlaps_sends = true,
                                    .sequence_parallel = true};

constexpr FrameworkTraits kDeepSpeed{.interleaves = false,
                                     .sharder = Sharder::deepspeed,
                                     .keeps_narrow_gradients = true,
                                     .grad_precision = GradPrecision::bf16,
                                     .loss = Loss::gathered};

// Its models write RMSNorm out in Python.
constexpr FrameworkTraits kTransformers{.pipelines = false,
                                        .zero_stage = 3,
                                        .grad_precision = GradPrecision::bf16,
                                        .loss = Loss::gathered};

constexpr FrameworkTraits kFsdp{.pipelines = false,
                                .always_fuses_norms = true,
                                .zero_stage = 3,
                                .grad_precision = GradPrecision::bf16,
                                .loss = Loss::gathered};

constexpr FrameworkTraits kTorchtitan{
    .always_fuses_norms = true, .sequence_parallel = true, .zero_stage = 3};

constexpr FrameworkTraits kMegatronDeepSpeed{.pads_vocabulary = true,
                                             .sharder = Sharder::deepspeed,
                                             .keeps_narrow_gradients = true,
                                             .regathers_inputs = true,
                                             .scatters_sends = true};

constexpr FrameworkTraits kNanotron{.interleaves = false,
                                    .sharder = Sharder::none,
                                    .keeps_narrow_gradients = true,
                                    .always_fuses_norms = true,
                                    .always_fuses_rotary = true,
                                    .regathers_inputs = true,
                                    .loss_copies_logits = true,
                                    .overlaps_tp_gradients = true,
                                    .sequence_parallel = true};

// Plain PyTorch, with none of the savings above.
constexpr FrameworkTraits kOther{.replicates_kv_heads = true, .copies_heads = true};

// In the order of the enumerators. The Hugging Face Trainer is taken to run on FSDP.
constexpr std::array kTraits{kMegatron,     kDeepSpeed,         kFsdp,     kTorchtitan,
                             kTransformers, kMegatronDeepSpeed, kNanotron, kOther};

}  // namespace

const FrameworkTraits& traits_of(Framework framework) {
  return kTraits.at(static_cast<std::size_t>(framework));
}

}  // namespace autotune
