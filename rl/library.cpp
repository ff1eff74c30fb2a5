#include "rl/library.h"

#include <algorithm>

#include "model/core/architecture.h"
#include "model/core/framework.h"

namespace autotune {
namespace {

constexpr int kTrlPrefillTokens = 4096;

template <class Item>
void limit(std::vector<Item>& choices, std::initializer_list<Item> values) {
  if (choices.empty()) choices = values;
}

void limit_on_megatron(LayoutChoices& choices, const Rl& rl, const Training& training) {
  const RlLibrary library = library_of(rl, training);
  limit(choices.zero_stage, {1});
  // verl leaves the overlap off, but for Megatron-FSDP, which always has it.
  if (library == RlLibrary::verl && std::ranges::max(choices.zero_stage) <= 1)
    limit(choices.dp_overlap, {false});
  if (library != RlLibrary::nemo_rl) return;
  limit(choices.vpp, {1});
  if (rl.rollout.kv_precision == KvPrecision::fp8) limit(choices.pp, {1});
  if (training.loss == Loss::chunked) limit(choices.dp_overlap, {false});
  if (rl.packing != true) limit(choices.cp, {1});
}

}  // namespace

RlLibrary library_of(const Rl& rl, const Training& training) {
  if (rl.library != RlLibrary::automatic) return rl.library;
  for (const RlLibrary library : {RlLibrary::verl, RlLibrary::nemo_rl, RlLibrary::trl}) {
    const LibrarySpec& spec = spec_of(library);
    if (std::ranges::count(spec.frameworks, training.framework) > 0 &&
        std::ranges::count(spec.algorithms, rl.algorithm) > 0)
      return library;
  }
  return RlLibrary::verl;
}

const LibrarySpec& spec_of(RlLibrary library) {
  static const LibrarySpec verl{.frameworks = {Framework::megatron, Framework::fsdp},
                                .engines = {Engine::vllm, Engine::sglang, Engine::trtllm},
                                .algorithms = {RlAlgorithm::grpo, RlAlgorithm::ppo},
                                .pads = false};
  static const LibrarySpec nemo{
      .frameworks = {Framework::megatron, Framework::fsdp},
      .engines = {Engine::vllm, Engine::sglang},
      .algorithms = {RlAlgorithm::grpo, RlAlgorithm::ppo, RlAlgorithm::dpo},
      .always_offloads = true,
      .swaps_reference = true,
      .sleeps_on_host = true};
  static const LibrarySpec slime{.frameworks = {Framework::megatron},
                                 .engines = {Engine::sglang},
                                 .algorithms = {RlAlgorithm::grpo, RlAlgorithm::ppo},
                                 .always_offloads = true,
                                 .swaps_reference = true};
  static const LibrarySpec trl{.frameworks = {Framework::transformers, Framework::deepspeed},
                               .engines = {Engine::vllm},
                               .algorithms = {RlAlgorithm::grpo, RlAlgorithm::dpo},
                               .packs = false,
                               .splits = false,
                               .offloads_trainer = false,
                               .offloads_reference = false,
                               .one_process = true,
                               .reference_as_policy = true,
                               .loss = Loss::chunked,
                               .skips_old_logprobs = true};
  if (library == RlLibrary::nemo_rl) return nemo;
  if (library == RlLibrary::slime) return slime;
  return library == RlLibrary::trl ? trl : verl;
}

Rl closed_by_library(Rl rl, const Training& training) {
  const RlLibrary library = library_of(rl, training);
  const bool fsdp = spec_of(training.framework).sharder == SharderKind::fsdp;
  const bool ppo = rl.algorithm == RlAlgorithm::ppo;
  const bool verl = library == RlLibrary::verl;
  const bool nemo = library == RlLibrary::nemo_rl;
  Rollout& rollout = rl.rollout;
  if (rl.algorithm == RlAlgorithm::dpo) return rl;
  // verl's FSDP streams the reference from the host. NeMo-RL's critic on DTensor cannot pack.
  if (verl && fsdp && !rl.reference_offload) rl.reference_offload = true;
  if (nemo && fsdp && ppo && !rl.packing) rl.packing = false;
  if (ppo && spec_of(library).always_offloads && rl.trainer_offload == TrainerOffload::automatic)
    rl.trainer_offload = TrainerOffload::all;
  // verl's trainer that generates ahead builds no critic, and NeMo-RL's has neither SGLang nor an
  // fp8 cache.
  const bool must_share =
      (verl && ppo) ||
      (nemo && (rollout.engine == Engine::sglang || rollout.kv_precision == KvPrecision::fp8));
  if (must_share && rl.placement == RlPlacement::automatic && rollout.gpus == 0)
    rl.placement = RlPlacement::colocated;
  if (rollout.pp == 0) rollout.pp = 1;
  const bool splits_experts =
      library != RlLibrary::trl && !(nemo && rollout.engine == Engine::sglang);
  if (!splits_experts && rollout.ep == 0) rollout.ep = 1;
  if (library == RlLibrary::trl && rollout.max_prefill_tokens == 0)
    rollout.max_prefill_tokens = kTrlPrefillTokens;
  return rl;
}

Training closed_by_library(Training training, const Rl& rl, const Device& gpu) {
  if (training.loss == Loss::automatic) training.loss = spec_of(library_of(rl, training)).loss;
  if (training.framework != Framework::fsdp) return training;
  // NeMo-RL has no setting for the dtype in which it loads a model.
  if (library_of(rl, training) == RlLibrary::nemo_rl && training.lora.rank > 0)
    training.lora.fp32_base = true;
  // Both libraries on it load transformers' modules, and reduce their gradients in fp32.
  if (!training.fused_kernels) training.fused_kernels = false;
  if (training.grad_precision == GradPrecision::automatic && training.master_weights)
    training.grad_precision = GradPrecision::fp32;
  if (training.attention == Attention::automatic && training.precision != Precision::fp32 &&
      !lacks_bf16(gpu.architecture))
    training.attention = Attention::flash2;
  return training;
}

LayoutChoices limited_by_library(const Rl& rl, const Training& training, LayoutChoices choices) {
  const RlLibrary library = library_of(rl, training);
  // Micro-batches differ in length, which graphs and the buffers of tp_overlap do not allow.
  limit(choices.cuda_graphs, {false});
  limit(choices.tp_overlap, {false});
  limit(choices.ep_overlap, {false});
  limit(choices.schedule, {PipelineSchedule::one_f_one_b});
  if (!spec_of(training.framework).plain_pytorch) {
    limit_on_megatron(choices, rl, training);
    return choices;
  }
  limit(choices.ep, {1});
  limit(choices.etp, {1});
  if (library != RlLibrary::nemo_rl || training.lora.rank > 0) limit(choices.tp, {1});
  if (library != RlLibrary::verl) limit(choices.cp, {1});
  if (library == RlLibrary::trl) return choices;
  limit(choices.zero_stage, {3});
  limit(choices.cp_exchange,
        {library == RlLibrary::verl ? CpExchange::all_to_all : CpExchange::all_gather});
  if (library == RlLibrary::nemo_rl) limit(choices.reshard_after_forward, {true});
  return choices;
}

LayoutChoices searched_in_library(const Rl& rl, const Model& model, const Training& training,
                                  LayoutChoices choices) {
  const RlLibrary library = library_of(rl, training);
  if (library == RlLibrary::trl) return choices;
  const bool fsdp = spec_of(training.framework).plain_pytorch;
  const bool by_layers = !choices.recompute_layers.empty() || !choices.recompute_modules.empty();
  if (fsdp && !by_layers) limit(choices.recompute, {Recompute::none, Recompute::full});
  if ((fsdp || library == RlLibrary::nemo_rl) && !by_layers) choices.recompute_layers = {0};
  if (fsdp) limit(choices.offload, {Offload::none, Offload::parameters});
  // Transformer Engine has no other exchange for packed sequences. Sparse attention is not its own.
  if (model.index_top_k == 0)
    limit(choices.cp_exchange, {CpExchange::ring, CpExchange::all_to_all});
  return choices;
}

}  // namespace autotune
