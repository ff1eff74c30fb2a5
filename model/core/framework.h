#pragma once

#include <array>
#include <string_view>

#include "autotune/job.h"

namespace autotune {

struct Limits;

// Whose code shards the state, from zero_stage 2 on. model/state has a type for each.
enum class SharderKind { none, megatron, deepspeed, fsdp };

enum class ActivationOffload {
  none,
  checkpoints,  // the inputs of recomputed layers, copied in line
  layers        // all that a layer keeps, while its neighbour computes; nothing is recomputed
};

// Whose code adds LoRA's adapters.
enum class Adapters {
  none,
  peft,    // which merges those of experts into their weights
  beside,  // one beside each matrix
  fused,   // one beside queries, keys and values together, and one beside gate and up
  bridge   // the same, and one for all of a rank's experts
};

constexpr unsigned optimizer_bit(Optimizer optimizer) {
  return 1U << static_cast<unsigned>(optimizer);
}

// A search tries other schedules than 1F1B, unasked, only in a framework that has them all.
inline constexpr unsigned kEverySchedule = ~0U;

constexpr unsigned schedule_bit(PipelineSchedule schedule) {
  return 1U << static_cast<unsigned>(schedule);
}

// What a training framework really does differently. No entry is a correction factor. The rest of
// the program asks for these facts, and never for the framework itself.
struct FrameworkSpec {
  std::string_view name;

  // Rules
  bool even_splits = false;          // tp must divide every width, not only the heads
  bool replicates_kv_heads = false;  // tp may exceed kv_heads
  bool pads_vocabulary = false;      // to a multiple of 128 * tp
  bool pipelines = true;
  bool interleaves = true;
  unsigned schedules = 0;            // schedule_bit of each but 1F1B, which all have
  bool defers_weights = true;        // DualPipeV puts weight gradients off
  bool splits_by_autograd = false;   // PyTorch's own split of a backward pass; no ZB-H1
  bool shares_across_stages = true;  // a tied embedding, or the one that MTP layers read
  bool splits_sequence = true;       // sequence_parallel exists
  bool splits_hybrids = false;       // by tp and cp: recurrent layers, and sparse attention
  bool passes_keys = true;           // cp_exchange may be ring or all-gather
  bool has_ring = true;
  bool exchanges_heads = true;   // cp_exchange may be all-to-all
  bool copies_kv_for_cp = true;  // and then cp may exceed the KV heads
  bool packs_documents = true;   // and does not only mask them
  bool expert_parallel = true;
  bool folds_experts = false;  // they have a grid of their own, over the dense one's ranks
  bool tp_joins_ep = false;    // there is no etp, and a tp group's ranks hold different experts
  bool has_deepep = false;
  bool prefers_deepep = false;  // where the job leaves the dispatcher open
  bool exports_deepep = false;  // so a search may choose it
  bool has_speedups = false;    // cuda_graphs and ep_overlap
  bool has_fp8_recipes = false;
  bool has_nvfp4 = false;
  bool recomputes_modules = true;                 // other than core_attn
  Modules searched_modules = modules::core_attn;  // those that its launch settings can name
  bool recomputes_per_op = false;
  bool recomputes_by_stride = false;  // whole layers: every n-th, not the first few
  SharderKind sharder = SharderKind::fsdp;
  bool shards_optimizer_alone = true;  // zero_stage 1 exists
  bool shards_experts = true;          // at zero_stage 3
  bool shards_in_groups = true;        // shard_size exists
  bool shards_span_cp = false;         // only dp is divided into replicas
  Adapters adapters = Adapters::none;
  bool drops_master = false;  // master_weights may be false
  unsigned optimizers = 0;    // optimizer_bit of each but adam, which all have
  bool muon_takes_fp16 = true;
  bool adam_bf16_needs_bf16 = false;
  ActivationOffload activation_offload = ActivationOffload::none;

  // What its export cannot express
  void (*limit_launch)(Limits&) = nullptr;
  bool fills_inner_chunks = false;  // each chunk between the first and the last has a layer

  // Whose code the layers are
  bool transformer_engine = false;    // its linear layers, norms and attention, and their limits
  bool plain_pytorch = false;         // nn.Linear and its kin, with no autograd functions in Python
  bool transformers_modules = false;  // the architectures are written as that library writes them
  bool loads_transformers = false;    // so are they, unless the loss is vocabulary-parallel
  bool splits_projections = false;    // queries, keys, values, gate and up are a tensor each
  bool tiles_loss = false;            // the chunked loss is TRL's
  bool loads_vision = true;           // a model's vision tower, even if no sequence has an image
  bool splits_vision = false;         // by tp, or onto ranks of its own
  bool weights_rows_in_experts = false;  // so a row's score follows it there

  // How PyTorch's FSDP is applied
  bool always_wraps = false;      // zero_stage 0 is FSDP with one shard, not DDP
  bool wraps_tables = false;      // an untied embedding and head are units, not part of the root
  bool defers_reduction = false;  // whole gradients accumulate, unless layout.sync_each_batch

  // Memory and time
  double memory_error = 0;             // as a share of the peak; 0: the fitted one
  bool accumulates_in_gemm = false;    // weight gradients are added to the buffer by the GEMM
  bool frees_gradients = false;        // after each step, so that the backward pass makes them anew
  bool keeps_dummy_gradients = false;  // one 16-bit stand-in gradient for each weight shape
  bool keeps_narrow_gradients = false;  // autograd's 16-bit ones, beside an fp32 buffer
  bool always_fuses_norms = false;      // whatever fused_kernels says
  bool always_fuses_rotary = false;
  bool always_fuses_mixers = false;  // scans, and sparse attention
  bool ends_rerun_early = false;     // once a checkpoint has rebuilt all that its layer keeps
  bool copies_heads = false;  // attention's inputs and output are rearranged, and both forms kept
  bool regathers_inputs = false;         // sequence parallelism keeps a linear layer's input split
  bool releases_gathers_late = false;    // its PyTorch ties a gather's buffer to NCCL's stream
  bool scatters_gradients = false;       // zero_stage 1 reduce-scatters, and does not all-reduce
  bool splits_loss_by_tp_alone = false;  // at tp 1, its parallel loss is the gathered one
  bool loss_copies_logits = false;       // the parallel loss subtracts the maximum out of place
  bool drops_logits = false;  // the gathered loss: nothing holds them through the backward pass
  bool overlaps_tp_gradients = false;  // a column-parallel layer reduces beside its weight gradient
  bool overlaps_sends = false;         // an interleaved pipeline computes while it sends
  bool keeps_receive_buffers = false;  // one for each micro-batch of each chunk, either way
  bool overlaps_groups = false;  // experts' state travels beside the dense state, not after it
  bool scatters_sends = false;   // without sequence parallelism, each tp rank sends only its share

  // Defaults
  bool fused_kernels = true;
  bool sequence_parallel = false;
  int zero_stage = 1;
  GradPrecision grad_precision = GradPrecision::fp32;  // of a bf16 or fp8 job
  Loss loss = Loss::parallel;

  // Whether the Hugging Face Trainer may run its loop.
  [[nodiscard]] bool has_trainer() const { return transformers_modules || loads_transformers; }

  // Whether any of its schedules runs a backward pass in two.
  [[nodiscard]] bool splits_backward() const {
    return (schedules & ~schedule_bit(PipelineSchedule::gpipe) &
            ~(defers_weights ? 0 : schedule_bit(PipelineSchedule::dualpipev))) != 0;
  }
};

// In the order of the enumerators.
extern const std::array<FrameworkSpec, static_cast<std::size_t>(Framework::other) + 1> kSpecs;

inline const FrameworkSpec& spec_of(Framework framework) {
  return kSpecs.at(static_cast<std::size_t>(framework));
}

}  // namespace autotune
