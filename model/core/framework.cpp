#include "model/core/framework.h"

#include <array>
#include <tuple>

#include "model/core/launch_limits.h"
#include "model/core/names.h"

namespace autotune {
namespace {

constexpr unsigned kAdamBf16 = optimizer_bit(Optimizer::adam_bf16);
constexpr unsigned kAdam8Bit = optimizer_bit(Optimizer::adam_8bit);
constexpr unsigned kMuon = optimizer_bit(Optimizer::muon);

// docs/model.md names the release that each follows, and gives the reason for Megatron's error.
constexpr FrameworkSpec kMegatron{.name = "megatron",
                                  .even_splits = true,
                                  .replicates_kv_heads = true,
                                  .pads_vocabulary = true,
                                  .splits_hybrids = true,
                                  .copies_kv_for_cp = false,
                                  .folds_experts = true,
                                  .has_deepep = true,
                                  .prefers_deepep = true,
                                  .exports_deepep = true,
                                  .has_speedups = true,
                                  .has_fp8_recipes = true,
                                  .has_nvfp4 = true,
                                  .searched_modules = ~Modules{},
                                  .sharder = SharderKind::megatron,
                                  .adapters = Adapters::bridge,
                                  .optimizers = kAdamBf16 | kMuon,
                                  .muon_takes_fp16 = false,
                                  .activation_offload = ActivationOffload::layers,
                                  .limit_launch = limit_megatron,
                                  .transformer_engine = true,
                                  .loads_vision = false,
                                  .splits_vision = true,
                                  .weights_rows_in_experts = true,
                                  .memory_error = 0.02,
                                  .accumulates_in_gemm = true,
                                  .keeps_dummy_gradients = true,
                                  .always_fuses_norms = true,
                                  .always_fuses_mixers = true,
                                  .regathers_inputs = true,
                                  .scatters_gradients = true,
                                  .overlaps_tp_gradients = true,
                                  .overlaps_sends = true,
                                  .overlaps_groups = true,
                                  .sequence_parallel = true};

constexpr FrameworkSpec kDeepSpeed{.name = "deepspeed",
                                   .interleaves = false,
                                   .schedules = schedule_bit(PipelineSchedule::dualpipev),
                                   .defers_weights = false,
                                   .passes_keys = false,
                                   .searched_modules = 0,
                                   .recomputes_by_stride = true,
                                   .sharder = SharderKind::deepspeed,
                                   .shards_in_groups = false,
                                   .adapters = Adapters::peft,
                                   .drops_master = true,
                                   .optimizers = kAdamBf16 | kAdam8Bit | kMuon,
                                   .adam_bf16_needs_bf16 = true,
                                   .activation_offload = ActivationOffload::checkpoints,
                                   .limit_launch = limit_deepspeed,
                                   .plain_pytorch = true,
                                   .loads_transformers = true,
                                   .splits_projections = true,
                                   .tiles_loss = true,
                                   .keeps_narrow_gradients = true,
                                   .drops_logits = true,
                                   .grad_precision = GradPrecision::bf16,
                                   .loss = Loss::gathered};

// The Hugging Face Trainer, on FSDP. Its models are plain PyTorch, unless a library such as Liger
// replaces their modules.
constexpr FrameworkSpec kTransformers{.name = "transformers",
                                      .pipelines = false,
                                      .splits_sequence = false,
                                      .exchanges_heads = false,
                                      .recomputes_modules = false,
                                      .searched_modules = 0,
                                      .recomputes_by_stride = true,
                                      .shards_optimizer_alone = false,
                                      .shards_span_cp = true,
                                      .adapters = Adapters::peft,
                                      .drops_master = true,
                                      .optimizers = kAdamBf16 | kAdam8Bit,
                                      .activation_offload = ActivationOffload::checkpoints,
                                      .limit_launch = limit_accelerate,
                                      .plain_pytorch = true,
                                      .transformers_modules = true,
                                      .splits_projections = true,
                                      .tiles_loss = true,
                                      .wraps_tables = true,
                                      .defers_reduction = true,
                                      .frees_gradients = true,
                                      .ends_rerun_early = true,
                                      .drops_logits = true,
                                      .fused_kernels = false,
                                      .zero_stage = 3,
                                      .grad_precision = GradPrecision::bf16,
                                      .loss = Loss::gathered};

constexpr FrameworkSpec kFsdp{.name = "fsdp",
                              .pipelines = false,
                              .has_deepep = true,
                              .has_fp8_recipes = true,
                              .recomputes_per_op = true,
                              .adapters = Adapters::beside,
                              .drops_master = true,
                              .optimizers = kAdamBf16 | kAdam8Bit,
                              .activation_offload = ActivationOffload::checkpoints,
                              .plain_pytorch = true,
                              .frees_gradients = true,
                              .always_fuses_norms = true,
                              .zero_stage = 3,
                              .grad_precision = GradPrecision::bf16,
                              .loss = Loss::gathered};

constexpr FrameworkSpec kTorchtitan{.name = "torchtitan",
                                    .schedules = kEverySchedule,
                                    .splits_by_autograd = true,
                                    .shares_across_stages = false,
                                    .has_ring = false,
                                    .tp_joins_ep = true,
                                    .has_deepep = true,
                                    .exports_deepep = true,
                                    .has_fp8_recipes = true,
                                    .recomputes_per_op = true,
                                    .shards_optimizer_alone = false,
                                    .shards_span_cp = true,
                                    .adapters = Adapters::fused,
                                    .drops_master = true,
                                    .optimizers = kAdamBf16,
                                    .limit_launch = limit_torchtitan,
                                    .fills_inner_chunks = true,
                                    .plain_pytorch = true,
                                    .loads_vision = false,
                                    .always_wraps = true,
                                    .wraps_tables = true,
                                    .frees_gradients = true,
                                    .always_fuses_norms = true,
                                    .splits_loss_by_tp_alone = true,
                                    .drops_logits = true,
                                    .keeps_receive_buffers = true,
                                    .sequence_parallel = true,
                                    .zero_stage = 3,
                                    .loss = Loss::chunked};

// It hands DeepSpeed's engine one chunk, so Megatron's interleaving is out of reach.
constexpr FrameworkSpec kMegatronDeepSpeed{.name = "megatron-deepspeed",
                                           .pads_vocabulary = true,
                                           .interleaves = false,
                                           .passes_keys = false,
                                           .packs_documents = false,
                                           .recomputes_modules = false,
                                           .sharder = SharderKind::deepspeed,
                                           .shards_experts = false,
                                           .shards_in_groups = false,
                                           .loads_vision = false,
                                           .keeps_narrow_gradients = true,
                                           .regathers_inputs = true,
                                           .scatters_sends = true};

constexpr FrameworkSpec kNanotron{.name = "nanotron",
                                  .interleaves = false,
                                  .exchanges_heads = false,
                                  .expert_parallel = false,
                                  .recomputes_modules = false,
                                  .searched_modules = 0,
                                  .sharder = SharderKind::none,
                                  .shards_in_groups = false,
                                  .loads_vision = false,
                                  .keeps_narrow_gradients = true,
                                  .always_fuses_norms = true,
                                  .always_fuses_rotary = true,
                                  .regathers_inputs = true,
                                  .releases_gathers_late = true,
                                  .loss_copies_logits = true,
                                  .overlaps_tp_gradients = true,
                                  .sequence_parallel = true};

// Plain PyTorch, with none of the savings above.
constexpr FrameworkSpec kOther{.name = "other",
                               .replicates_kv_heads = true,
                               .schedules = kEverySchedule,
                               .splits_hybrids = true,
                               .has_deepep = true,
                               .has_fp8_recipes = true,
                               .recomputes_per_op = true,
                               .adapters = Adapters::beside,
                               .drops_master = true,
                               .optimizers = kAdamBf16 | kAdam8Bit | kMuon,
                               .activation_offload = ActivationOffload::checkpoints,
                               .copies_heads = true};

}  // namespace

constexpr decltype(kSpecs) kSpecs{kMegatron,     kDeepSpeed,         kFsdp,     kTorchtitan,
                                  kTransformers, kMegatronDeepSpeed, kNanotron, kOther};

std::span<const std::string_view> names(Framework /*tag*/) {
  static constexpr auto kNames =
      std::apply([](auto... spec) { return words(spec.name...); }, kSpecs);
  return kNames;
}

}  // namespace autotune
