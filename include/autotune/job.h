#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "autotune/cluster.h"
#include "autotune/layout.h"
#include "autotune/model.h"
#include "autotune/rl.h"
#include "autotune/serving.h"

namespace autotune {

enum class Framework {
  megatron,
  deepspeed,
  fsdp,
  torchtitan,
  transformers,
  megatron_deepspeed,
  nanotron,
  other
};
enum class Precision { bf16, fp16, fp8, fp32, nvfp4 };
enum class GradPrecision { automatic, fp32, bf16 };  // bf16 stands for fp16 in an fp16 job
enum class Attention { automatic, unfused, flash1, flash2, flash3, cudnn };
enum class Loss { automatic, gathered, parallel, fused, chunked };

enum class Optimizer { adam, adam_bf16, adam_8bit, muon };  // Adam's differ in their moments
enum class Fp8Recipe { tensorwise, delayed, blockwise, mxfp8 };
enum class BasePrecision { bf16, int8, int4 };  // bf16 stands for the job's own

// Linear layers, under the names that transformers gives them. Join them with |.
using Targets = unsigned;
namespace targets {
inline constexpr Targets q_proj = 1U << 0U;
inline constexpr Targets k_proj = 1U << 1U;
inline constexpr Targets v_proj = 1U << 2U;
inline constexpr Targets o_proj = 1U << 3U;
inline constexpr Targets gate_proj = 1U << 4U;
inline constexpr Targets up_proj = 1U << 5U;
inline constexpr Targets down_proj = 1U << 6U;
inline constexpr Targets all_linear = (1U << 7U) - 1;
}  // namespace targets

// The tables of which LoRA trains whole copies, under peft's names. Join them with |.
using Tables = unsigned;
namespace tables {
inline constexpr Tables embed_tokens = 1U << 0U;
inline constexpr Tables lm_head = 1U << 1U;
}  // namespace tables

// The parts of a vision-language model. Join them with |.
using Frozen = unsigned;
namespace frozen {
inline constexpr Frozen vision = 1U << 0U;
inline constexpr Frozen projector = 1U << 1U;
inline constexpr Frozen language = 1U << 2U;
}  // namespace frozen

// What CUDA graphs capture: any parts of each layer, joined with |, or the whole step.
using GraphScope = unsigned;
namespace graphs {
inline constexpr GraphScope attention = 1U << 0U;
inline constexpr GraphScope mlp = 1U << 1U;
inline constexpr GraphScope router = 1U << 2U;
inline constexpr GraphScope mamba = 1U << 3U;
inline constexpr GraphScope step = 1U << 4U;
}  // namespace graphs

struct Lora {
  int rank = 0;  // 0: every weight is trained
  Targets targets = targets::all_linear;
  BasePrecision base_precision = BasePrecision::bf16;  // of the frozen linear layers
  bool quantize_experts = false;                       // routed experts are in base_precision too
  double dropout = 0;                                  // of each adapter's input
  bool double_quant = false;                           // the scales of int4 weights have 8 bits
  Tables modules_to_save = 0;
  // What is held in fp32, where TRL with a 16-bit dtype has 16 bits.
  bool fp32_base = false;       // the frozen weights that are not quantised
  bool fp32_adapters = false;   // over quantised weights too
  bool fp32_tables = false;     // the copies of modules_to_save
  bool reentrant = false;       // its checkpoints, which then also free what int8 layers hold
  bool dora = false;            // peft's use_dora: the length of each row is trained too
  bool target_experts = false;  // peft's target_parameters names the routed experts' weights

  bool operator==(const Lora&) const = default;
};

// A bool that is open until it is assigned. An open one reads as false, and leaves the choice to
// the layout.
class OpenFlag {
 public:
  OpenFlag() = default;
  OpenFlag(bool on) : on_(on) {}                         // NOLINT(google-explicit-constructor)
  operator bool() const { return on_.value_or(false); }  // NOLINT(google-explicit-constructor)

  [[nodiscard]] bool is_open() const { return !on_.has_value(); }
  bool operator==(const OpenFlag&) const = default;
  bool operator==(bool on) const { return on_.value_or(false) == on; }

 private:
  std::optional<bool> on_;
};

// `automatic`, like an empty `fused_kernels`, takes what the framework does on the device.
struct Training {
  Framework framework = Framework::megatron;
  int seq_len = 0;
  int global_batch = 0;  // sequences
  Precision precision = Precision::bf16;
  GradPrecision grad_precision = GradPrecision::automatic;
  Attention attention = Attention::automatic;
  std::optional<bool> fused_kernels = std::nullopt;
  Loss loss = Loss::automatic;
  Dispatcher dispatcher = Dispatcher::automatic;  // DeepEP serves only the layouts that it can
  double capacity_factor = 0;  // experts' inputs are padded to it; 0: no token is dropped or padded

  int document_len = 0;  // of the documents packed into a sequence; 0: it is one document
  Optimizer optimizer = Optimizer::adam;
  Lora lora;
  Fp8Recipe fp8_recipe = Fp8Recipe::tensorwise;
  bool fp8_weights = true;  // a sharded optimizer gathers weights in fp8, and keeps no bf16 ones
  OpenFlag cuda_graphs;
  bool grouped_gemm = true;
  OpenFlag ep_overlap;          // one micro-batch's all-to-alls run beside another's computation
  double expert_imbalance = 0;  // the busiest rank's rows over the mean; 0: a real router's
  double tokens = 0;            // of the whole run; 0: unknown

  int images = 0;        // in each sequence
  int image_tokens = 0;  // the decoder's for each, which are part of seq_len
  Frozen frozen = 0;
  int vision_gpus = 0;  // of cluster.gpus, for the vision tower alone; 0: the first stage runs it

  bool master_weights = true;       // false: weights, gradients and moments are all in `precision`
  bool fused_optimizer = true;      // false: PyTorch's foreach Adam, which copies a moment
  GraphScope cuda_graph_scope = 0;  // 0: every part of a layer that can be captured
  double label_smoothing = 0;       // the Trainer's factor; it needs the gathered loss

  bool operator==(const Training&) const = default;
};

enum class JobKind { training, serving, rl };

// The files of a trainer that a job was read from.
struct JobSource {
  std::string file;  // the one that an export `like` them prints
  std::vector<std::string> named;
  std::vector<std::string> variables;
  std::map<std::string, std::string> texts;
  std::vector<std::string> notes;  // what was assumed, and what is not modelled
  bool editable = false;
  // A search keeps to the plans that one of these admits, in the keys that `layout` leaves open.
  std::vector<LayoutChoices> ways;
  Rl rl_choices;  // those that only the files make, and that a search makes anew
};

struct Job {
  Model model;
  Cluster cluster;
  Training training;
  LayoutChoices layout;
  // The layout that runs today, if any. `search` compares its best plan with it, and `estimate`
  // takes from it what `layout` leaves open.
  LayoutChoices current;
  // In place of `training`. Of the layout, it reads tp, pp, dp (the replicas) and ep.
  std::optional<Serving> serving;
  std::optional<Rl> rl;  // beside `training`

  // Where each key was written ("layout.tp" -> "job.yaml:7"; "" -> the file). Only errors use it.
  std::map<std::string, std::string> origins;
  std::shared_ptr<const JobSource> source;  // null for a job file, and a job built in code

  [[nodiscard]] JobKind kind() const {
    return serving ? JobKind::serving : rl ? JobKind::rl : JobKind::training;
  }
};

}  // namespace autotune
