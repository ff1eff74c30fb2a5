#include "src/job/complete_rl.h"

#include <fmt/format.h>

#include <algorithm>

#include "autotune/error.h"
#include "model/core/names.h"
#include "rl/defaults.h"
#include "rl/library.h"
#include "src/job/complete_serving.h"
#include "src/job/fields.h"
#include "src/job/require.h"
#include "src/text/text.h"

namespace autotune {
namespace {

template <class Enum>
void require_among(const std::vector<Enum>& known, Enum value, const std::string& key,
                   RlLibrary library) {
  std::vector<std::string> others;
  others.reserve(known.size());
  for (const Enum each : known) others.emplace_back(name_of(each));
  require_of_key(std::ranges::count(known, value) > 0, key,
                 fmt::format("= {} is not modelled for rl.library = {}; use {}", name_of(value),
                             name_of(library), one_of(others)));
}

void check_library(const Rl& rl, const Training& training) {
  const LibrarySpec& spec = spec_of(rl.library);
  require_among(spec.algorithms, rl.algorithm, "rl.algorithm", rl.library);
  require_among(spec.frameworks, training.framework, "training.framework", rl.library);
  const std::string lacks = fmt::format("is not what {} does; leave it out", name_of(rl.library));
  const bool offloads = rl.trainer_offload > TrainerOffload::none;
  require_of_key(spec.offloads_trainer || !offloads, "rl.trainer_offload", lacks);
  require_of_key(rl.reference_offload != !spec.swaps_reference || spec.offloads_reference,
                 "rl.reference_offload", lacks);
  require_of_key(rl.reference_offload != false || !spec.swaps_reference, "rl.reference_offload",
                 lacks);
  if (rl.algorithm == RlAlgorithm::dpo) return;
  require_among(spec.engines, rl.rollout.engine, "rl.rollout.engine", rl.library);
  require_of_key(spec.splits || rl.placement != RlPlacement::split, "rl.placement", lacks);
  require_of_key(spec.packs || rl.packing != true, "rl.packing", lacks);
  if (!spec.always_offloads || rl.placement != RlPlacement::colocated) return;
  require_of_key(
      rl.trainer_offload == TrainerOffload::automatic || rl.trainer_offload == TrainerOffload::all,
      "rl.trainer_offload", lacks);
  require_of_key(rl.rollout.sleep != false, "rl.rollout.sleep", lacks);
}

// Of the job as it was written.
void check_dpo(const Rl& rl) {
  const std::string_view complaint = "has no meaning in dpo, which generates nothing; leave it out";
  require_of_key(rl.rollouts == 0, "rl.rollouts", complaint);
  require_of_key(rl.samples_per_prompt == 0, "rl.samples_per_prompt", complaint);
  require_of_key(rl.epochs == 1, "rl.epochs", complaint);
  require_of_key(rl.rollout == Rollout{}, "rl.rollout", complaint);
  require_of_key(rl.placement != RlPlacement::split, "rl.placement", complaint);
  require_of_key(rl.old_logprobs != true, "rl.old_logprobs", complaint);
  require_of_key(rl.trainer_offload <= TrainerOffload::none, "rl.trainer_offload", complaint);
  require_of_key(rl.packing != true && rl.micro_batch_tokens == 0,
                 rl.micro_batch_tokens > 0 ? "rl.micro_batch_tokens" : "rl.packing",
                 "is not modelled for dpo, whose micro-batches are pairs; leave it out");
}

void check_lengths(const Rl& rl, int seq_len) {
  require_of_key(
      rl.prompt_tokens < seq_len, "rl.prompt_tokens",
      fmt::format("= {} leaves nothing of training.seq_len = {}, the longest prompt with "
                  "its response; raise seq_len",
                  rl.prompt_tokens, seq_len));
  const int room = seq_len - rl.prompt_tokens;
  for (const auto& [key, tokens] : {std::pair{"rl.response_tokens", rl.response_tokens},
                                    {"rl.max_response_tokens", rl.max_response_tokens}}) {
    require_of_key(
        tokens <= room, key,
        fmt::format("= {} and a prompt of {} are longer than training.seq_len = {}; raise "
                    "seq_len to {}",
                    tokens, rl.prompt_tokens, seq_len, tokens + rl.prompt_tokens));
  }
  require_of_key(rl.response_tokens <= rl.max_response_tokens, "rl.response_tokens",
                 fmt::format("= {} is a mean above max_response_tokens = {}; lower it",
                             rl.response_tokens, rl.max_response_tokens));
  require_of_key(rl.micro_batch_tokens == 0 || rl.packing == true, "rl.micro_batch_tokens",
                 "needs packing; leave it out, and give layout.micro_batch");
  require_of_key(
      rl.micro_batch_tokens == 0 || rl.micro_batch_tokens >= seq_len, "rl.micro_batch_tokens",
      fmt::format("= {} cannot hold the longest sequence, training.seq_len = {}; raise it",
                  rl.micro_batch_tokens, seq_len));
}

void check_batches(const Rl& rl, const Job& job) {
  const int batch = job.training.global_batch;
  require_of_key(rl.rollouts % batch == 0, "rl.rollouts",
                 fmt::format("= {} is no whole number of updates of training.global_batch = {} "
                             "sequences; use a multiple",
                             rl.rollouts, batch));
  require_of_key(rl.rollouts % rl.samples_per_prompt == 0, "rl.samples_per_prompt",
                 fmt::format("= {} does not divide the {} rollouts; use a divisor",
                             rl.samples_per_prompt, rl.rollouts));
  const int gpus = job.cluster.gpus;
  require_of_key(rl.placement != RlPlacement::colocated || rl.rollout.gpus == 0, "rl.rollout.gpus",
                 "is for a split placement, since a colocated engine has every GPU; leave it out");
  require_of_key(rl.rollout.gpus < gpus, "rl.rollout.gpus",
                 fmt::format("= {} leaves the trainer none of cluster.gpus = {}; lower it",
                             rl.rollout.gpus, gpus));
  require_of_key(rl.placement != RlPlacement::split || gpus > 1, "rl.placement",
                 "= split needs two GPUs or more; use colocated");
}

// Serving's errors name its own keys.
void check_engine(const Job& job) try {
  Job served = rollout_job(job);
  complete_serving(served.serving.value(), served.model, served.cluster.gpu);
} catch (const Error& error) {
  throw of_rollout(error);
}

}  // namespace

Job rollout_job(const Job& job) {
  const Rl rl = with_defaults(job.rl.value(), job.training);
  const Rollout& rollout = rl.rollout;
  // The weights come from the trainer, whatever the checkpoint had.
  const WeightPrecision trained =
      job.training.precision == Precision::fp16 ? WeightPrecision::fp16 : WeightPrecision::bf16;
  const bool stated = rollout.weight_precision != WeightPrecision::automatic;
  Job served{.model = job.model, .cluster = job.cluster, .origins = job.origins};
  if (served.model.context_length > 0)
    served.model.context_length = std::max(served.model.context_length, job.training.seq_len);
  served.serving = Serving{.engine = rollout.engine,
                           .weight_precision = stated ? rollout.weight_precision : trained,
                           .kv_precision = rollout.kv_precision,
                           .memory_fraction = rollout.memory_fraction,
                           .max_model_len = job.training.seq_len,
                           .max_prefill_tokens = rollout.max_prefill_tokens,
                           .max_batch = rollout.max_batch,
                           .input_tokens = rl.prompt_tokens,
                           .output_tokens = rl.response_tokens};
  return served;
}

void complete_rl(Job& job) {
  check_fields(fields_of(job.rl.value()), "rl");
  const Training& training = job.training;
  require_of_key(job.model.head == 0, "model.head", "is the policy's, which generates; use lm");
  require_of_key(training.document_len == 0, "training.document_len",
                 "follows from rl.prompt_tokens and rl.response_tokens; leave it out");
  require_of_key(training.vision_gpus == 0, "training.vision_gpus",
                 "is not modelled for rl; leave it out");
  require_of_key(training.seq_len > 1, "training.seq_len", "must hold a prompt and a response");
  const bool dpo = job.rl->algorithm == RlAlgorithm::dpo;
  if (dpo) check_dpo(*job.rl);
  const Rl rl = with_defaults(*job.rl, training);
  check_library(rl, training);
  check_lengths(rl, training.seq_len);
  if (dpo) return;
  check_batches(rl, job);
  check_engine(job);
}

}  // namespace autotune
