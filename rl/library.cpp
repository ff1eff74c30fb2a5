#include "rl/library.h"

#include <algorithm>

#include "model/core/framework.h"

namespace autotune {
namespace {

template <class Item>
void limit(std::vector<Item>& choices, std::initializer_list<Item> values) {
  if (choices.empty()) choices = values;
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

LayoutChoices limited_by_library(const Rl& rl, const Training& training, LayoutChoices choices) {
  // Micro-batches differ in length, which graphs and the buffers of tp_overlap do not allow.
  limit(choices.cuda_graphs, {false});
  limit(choices.tp_overlap, {false});
  limit(choices.ep_overlap, {false});
  limit(choices.schedule, {PipelineSchedule::one_f_one_b});
  if (spec_of(training.framework).plain_pytorch) {
    limit(choices.ep, {1});
    if (library_of(rl, training) != RlLibrary::nemo_rl) limit(choices.tp, {1});
    if (library_of(rl, training) == RlLibrary::trl) limit(choices.cp, {1});
  }
  return choices;
}

}  // namespace autotune
