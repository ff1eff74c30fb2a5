#include "rl/defaults.h"

#include <algorithm>
#include <numeric>

#include "rl/library.h"

namespace autotune {
namespace {

constexpr int kUsualGroup = 8;
constexpr int kUsualPrompt = 512;

void fill_lengths(Rl& rl, int seq_len) {
  const int response = std::max(rl.response_tokens, rl.max_response_tokens);
  if (rl.prompt_tokens == 0) {
    rl.prompt_tokens = std::clamp(response > 0 ? seq_len - response : seq_len / 4, 1, kUsualPrompt);
  }
  if (rl.max_response_tokens == 0) rl.max_response_tokens = std::max(1, seq_len - rl.prompt_tokens);
  // A dataset's pairs are taken as long as they may be.
  if (rl.response_tokens == 0) {
    rl.response_tokens = rl.algorithm == RlAlgorithm::dpo ? rl.max_response_tokens
                                                          : (rl.max_response_tokens + 1) / 2;
  }
}

}  // namespace

Rl with_defaults(Rl rl, const Training& training) {
  rl = closed_by_library(rl, training);
  rl.library = library_of(rl, training);
  const LibrarySpec& spec = spec_of(rl.library);
  fill_lengths(rl, training.seq_len);
  const bool dpo = rl.algorithm == RlAlgorithm::dpo;
  if (!rl.packing) rl.packing = spec.packs && !dpo;
  if (dpo) {
    rl.old_logprobs = false;
    return rl;
  }
  if (rl.rollouts == 0) rl.rollouts = training.global_batch;
  if (rl.samples_per_prompt == 0) {
    rl.samples_per_prompt =
        rl.algorithm == RlAlgorithm::ppo ? 1 : std::gcd(kUsualGroup, training.global_batch);
  }
  const bool one_update = rl.rollouts == training.global_batch && rl.epochs == 1;
  if (!rl.old_logprobs) rl.old_logprobs = !(spec.skips_old_logprobs && one_update);
  if (rl.placement == RlPlacement::automatic && rl.rollout.gpus > 0)
    rl.placement = RlPlacement::split;
  return rl;
}

Error of_rollout(const Error& error) {
  const auto renamed = [](std::string text) {
    for (const auto& [from, to] : {std::pair<std::string_view, std::string_view>{
                                       "serving.max_model_len", "training.seq_len"},
                                   {"serving.", "rl.rollout."},
                                   {"layout.", "rl.rollout."}}) {
      for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
        text.replace(at, from.size(), to);
    }
    return text;
  };
  return {renamed(error.key()), renamed(error.what()), error.kind()};
}

}  // namespace autotune
