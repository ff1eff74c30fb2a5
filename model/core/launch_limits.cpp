#include "model/core/launch_limits.h"

#include <algorithm>

#include "model/core/framework.h"
#include "model/core/layout_keys.h"
#include "model/core/transformers.h"

namespace autotune {

struct Limits {
  const Model& model;
  const Training& training;
  const Layout& layout;
  const LayoutChoices& given;
  std::optional<LaunchLimit> first;

  // `keys` are those of the layout that `holds` depends on.
  template <class... Key>
  void require(bool holds, std::string_view key, std::string_view reason, Key... keys) {
    if (holds || first || (!(given.*keys).empty() && ...)) return;
    first = {key, reason};
  }
};

namespace {

using Keys = LayoutChoices;

void limit_peft(Limits& limits) {
  const Layout& layout = limits.layout;
  if (limits.training.lora.rank == 0) return;
  constexpr std::string_view kReason =
      "TRL adds adapters only to whole layers; set it to 1, and shard with zero_stage 3";
  limits.require(layout.tp == 1, "layout.tp", kReason, &Keys::tp);
  limits.require(layout.ep == 1, "layout.ep", kReason, &Keys::ep);
}

void limit_torch_cp(Limits& limits) {
  const Model& model = limits.model;
  const Training& training = limits.training;
  const Layout& layout = limits.layout;
  limits.require(layout.zero_stage > 0, "layout.zero_stage", "cp runs only under FSDP; use 3",
                 &Keys::cp, &Keys::zero_stage);
  limits.require(layout.dp == 1 || dp_shards(layout) > 1, "layout.shard_size",
                 "with cp, replicas must also shard over dp; use 0", &Keys::cp, &Keys::shard_size);
  limits.require(training.attention != Attention::flash3, "training.attention",
                 "its cp runs PyTorch's own kernels; use cudnn or flash2", &Keys::cp);
  limits.require(has_sdpa(model), "layout.cp",
                 "its cp runs through sdpa, which this model cannot use; set it to 1", &Keys::cp);
  const int window = model.sliding_window;
  limits.require(training.document_len == 0 && (window == 0 || window >= training.seq_len),
                 "layout.cp", "its cp knows neither windows nor packed documents; set it to 1",
                 &Keys::cp);
}

// transformers splits the model as it loads it, and then takes none of Accelerate's settings.
void limit_transformers_tp(Limits& limits) {
  const Model& model = limits.model;
  const Training& training = limits.training;
  const Layout& layout = limits.layout;
  limits.require(has_tp_plan(model), "layout.tp",
                 "transformers has no plan that splits all of this model's layers; set it to 1",
                 &Keys::tp);
  limits.require(layout.cp == 1, "layout.cp",
                 "transformers' tp leaves no ranks for it; set tp or cp to 1", &Keys::tp,
                 &Keys::cp);
  limits.require(training.precision != Precision::fp8, "layout.tp",
                 "torchao's fp8 layers are not split; set it to 1", &Keys::tp);
  if (!shards_while_loading(training, layout)) return;
  limits.require(training.precision != Precision::fp16, "layout.tp",
                 "beside tp, FSDP has no fp16; set it to 1, or use bf16", &Keys::tp);
  limits.require(layout.zero_stage == 3, "layout.zero_stage",
                 "beside tp, FSDP always frees a layer's weights; use 3", &Keys::tp,
                 &Keys::zero_stage);
  limits.require(layout.reshard_after_forward, "layout.reshard_after_forward",
                 "beside tp, FSDP always frees a layer's weights; set it to true", &Keys::tp,
                 &Keys::reshard_after_forward);
}

}  // namespace

void limit_megatron(Limits& limits) {
  const Layout& layout = limits.layout;
  // A dense model's expert grid is never used, but this release builds it, with etp = tp.
  limits.require(
      limits.model.experts > 0 || layout.pp == 1 || layout.cp == 1 || layout.order.ends_with("pp"),
      "layout.order", "with cp, its ranks' order must end in pp; leave it out, or use cp 1",
      &Keys::order, &Keys::cp, &Keys::pp);
  limits.require(layout.zero_stage < 2 || layout.dp_overlap, "layout.dp_overlap",
                 "Megatron-FSDP always overlaps its collectives; set it to true", &Keys::dp_overlap,
                 &Keys::zero_stage);
  limits.require(layout.zero_stage < 3 || layout.reshard_after_forward,
                 "layout.reshard_after_forward",
                 "Megatron-FSDP frees a layer's weights after its forward pass; zero_stage 2 keeps "
                 "them",
                 &Keys::reshard_after_forward, &Keys::zero_stage);
}

void limit_deepspeed(Limits& limits) {
  const Model& model = limits.model;
  const Training& training = limits.training;
  const Layout& layout = limits.layout;
  limit_peft(limits);
  limits.require(training.master_weights || layout.zero_stage > 0, "layout.zero_stage",
                 "only ZeRO's optimizer can do without fp32 weights; use 1", &Keys::zero_stage);
  limits.require(layout.pp == 1, "layout.pp",
                 "a pipeline is a PipelineModule that the script builds; set it to 1", &Keys::pp);
  limits.require(!layout.sequence_parallel, "layout.sequence_parallel",
                 "AutoTP keeps the whole sequence on each rank; set it to false",
                 &Keys::sequence_parallel, &Keys::tp);
  limits.require(layout.tp == 1 || layout.cp == 1, "layout.cp",
                 "AutoTP and Ulysses each lay out all the ranks; set tp or cp to 1", &Keys::tp,
                 &Keys::cp);
  limits.require(layout.etp == 1, "layout.etp", "AutoEP does not split an expert; set it to 1",
                 &Keys::etp);
  if (layout.tp == 1) return;
  limits.require(
      !loads_from_transformers(training) || (has_tp_plan(model) && model.kv_lora_rank == 0),
      "layout.tp", "AutoTP has no plan that splits all of this model's layers; set it to 1",
      &Keys::tp);
  limits.require(training.loss != Loss::chunked, "layout.tp",
                 "TRL's loss would take a rank's part of the head for the whole; set it to 1, or "
                 "use loss: gathered",
                 &Keys::tp);
  limits.require(
      !loads_from_transformers(training) || layout.zero_stage < 3, "layout.zero_stage",
      "transformers cannot load a model for both AutoTP and stage 3; use 2, or set tp to 1",
      &Keys::tp, &Keys::zero_stage);
  if (model.experts == 0) return;
  limits.require(layout.ep > 1, "layout.ep",
                 "beside AutoTP, experts need AutoEP; raise ep, or set tp to 1", &Keys::tp,
                 &Keys::ep);
  limits.require(!offloads_parameters(layout.offload) &&
                     (!offloads_optimizer(layout.offload) || layout.zero_stage == 3),
                 "layout.offload",
                 "AutoEP with AutoTP offloads only the optimizer, at zero_stage 3; set tp to 1",
                 &Keys::tp, &Keys::offload, &Keys::zero_stage);
}

bool mixes_trained_widths(const Training& training) {
  const Lora& lora = training.lora;
  return lora.dora && lora.base_precision != BasePrecision::bf16 && !lora.fp32_adapters &&
         training.precision == Precision::bf16;
}

bool copies_tied_tables(const Model& model, const Training& training) {
  return model.tied_embeddings && training.lora.modules_to_save != 0;
}

void limit_accelerate(Limits& limits) {
  const Layout& layout = limits.layout;
  limits.require(layout.ep == 1, "layout.ep", "it has no expert parallelism; set it to 1",
                 &Keys::ep);
  limits.require(layout.etp == 1, "layout.etp",
                 "its tp leaves the routed experts whole; set it to 1", &Keys::etp);
  limits.require(layout.dp_overlap, "layout.dp_overlap",
                 "FSDP and DDP always overlap their collectives; set it to true",
                 &Keys::dp_overlap);
  limit_peft(limits);
  limits.require(layout.zero_stage == 0 || !mixes_trained_widths(limits.training),
                 "layout.zero_stage",
                 "FSDP refuses the mixed types of TRL's DoRA over quantised weights; use 0, or "
                 "framework: deepspeed",
                 &Keys::zero_stage);
  limits.require(
      layout.zero_stage == 0 || !copies_tied_tables(limits.model, limits.training),
      "layout.zero_stage",
      "its FSDP fails on lora.modules_to_save with tied embeddings; use 0, or framework: deepspeed",
      &Keys::zero_stage);
  if (layout.cp > 1) limit_torch_cp(limits);
  if (layout.tp > 1) limit_transformers_tp(limits);
  if (layout.zero_stage == 0) {
    limits.require(layout.tp == 1 || layout.dp == 1, "layout.zero_stage",
                   "DDP does not wrap a model that tp has split; use 3", &Keys::tp,
                   &Keys::zero_stage);
  } else if (dp_shards(layout) * layout.cp == 1) {
    limits.require(layout.tp == 1, "layout.tp",
                   "beside tp, its FSDP needs ranks to shard over; lower tp, or use zero_stage 0",
                   &Keys::tp, &Keys::zero_stage);
    limits.require(layout.dp == 1, "layout.shard_size",
                   "its FSDP needs ranks to shard over; raise it, or use zero_stage 0",
                   &Keys::shard_size);
  }
}

void limit_torchtitan(Limits& limits) {
  const Training& training = limits.training;
  const Layout& layout = limits.layout;
  limits.require(training.loss == Loss::chunked || training.loss == Loss::parallel ||
                     (training.loss == Loss::gathered && layout.tp == 1),
                 "training.loss",
                 "its loss is chunked, or else split by tp; use chunked or parallel", &Keys::tp);
  limits.require(layout.dp_overlap, "layout.dp_overlap",
                 "FSDP always overlaps its collectives; set it to true", &Keys::dp_overlap);
  limits.require(layout.cp == 1 || layout.cp_exchange != CpExchange::ring, "layout.cp_exchange",
                 "it has no ring; use all-gather or all-to-all", &Keys::cp, &Keys::cp_exchange);
  limits.require(layout.cp_exchange != CpExchange::all_to_all || layout.cp == 1 ||
                     limits.model.kv_heads % (layout.tp * layout.cp) == 0,
                 "layout.cp",
                 "its all-to-all needs a KV head for each rank; lower cp, or use all-gather",
                 &Keys::cp, &Keys::cp_exchange);
  limits.require(layout.cp == 1 || layout.zero_stage > 0, "layout.zero_stage",
                 "it always shards over cp; use 3", &Keys::cp, &Keys::zero_stage);
  limits.require(dp_shards(layout) * layout.cp * layout.tp % layout.ep == 0, "layout.ep",
                 "it does not divide the ranks of a replica; use zero_stage 3 and shard_size 0",
                 &Keys::ep, layout.zero_stage == 0 ? &Keys::zero_stage : &Keys::shard_size);
  const std::vector<PipelineSchedule>& listed = limits.given.schedule;
  const bool plain = listed.empty() ? layout.schedule == PipelineSchedule::one_f_one_b
                                    : std::ranges::count(listed, PipelineSchedule::one_f_one_b) > 0;
  limits.require(!plain || training.global_batch / layout.dp / layout.micro_batch >= layout.pp,
                 "layout.pp",
                 "PyTorch's 1F1B needs a micro-batch for each stage; lower pp or micro_batch",
                 &Keys::pp, &Keys::micro_batch);
}

std::optional<LaunchLimit> launch_limit(const Model& model, const Training& training,
                                        const Layout& layout, const LayoutChoices& given) {
  Limits limits{model, training, layout, given};
  if (const auto limit = spec_of(training.framework).limit_launch) limit(limits);
  return limits.first;
}

std::optional<LaunchLimit> launch_limit(const Training& training,
                                        std::span<const int> chunk_layers) {
  if (!spec_of(training.framework).fills_inner_chunks || chunk_layers.size() < 3 ||
      std::count(chunk_layers.begin() + 1, chunk_layers.end() - 1, 0) == 0) {
    return std::nullopt;
  }
  return LaunchLimit{"layout.pipeline_layout",
                     "a chunk between the first and the last needs a layer; lower vpp or pp"};
}

int dp_shards(const Layout& layout) {
  if (layout.zero_stage == 0) return 1;
  return layout.shard_size == 0 ? layout.dp : layout.shard_size / layout.cp;
}

}  // namespace autotune
