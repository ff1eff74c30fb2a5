#include "src/job/field_kinds.h"
#include "src/job/sections.h"

namespace autotune {
namespace {

constexpr int kMaxRollouts = 1 << 20;
constexpr int kMaxRlTokens = 1 << 24;
constexpr int kMaxEpochs = 1 << 10;

Field open_count(std::string_view name, int& member, int most) {
  return or_word(optional_count(name, member, most), "auto", member, 0);
}

Field open_flag(std::string_view name, std::optional<bool>& member) {
  Field field = or_word(flag(name, member), "auto", member, {});
  field.optional = true;
  return field;
}

Field rollout_section(Rollout& member) {
  return {"rollout", [&member](const Value& value) { read_section(value, fields_of(member)); },
          [&member](const std::string& key) { check_fields(fields_of(member), key); },
          [&member] { return section_json(fields_of(member)); }, "dict[str, bool | float | str]"};
}

}  // namespace

Fields fields_of(Rollout& rollout) {
  return {
      choice("engine", rollout.engine),
      open_count("gpus", rollout.gpus, kMaxGpus),
      open_count("tp", rollout.tp, kMaxGpus),
      open_count("pp", rollout.pp, kMaxGpus),
      open_count("ep", rollout.ep, kMaxGpus),
      choice("weight_precision", rollout.weight_precision),
      choice("kv_precision", rollout.kv_precision),
      or_word(share("memory_fraction", rollout.memory_fraction), "auto", rollout.memory_fraction,
              0.0),
      open_count("max_batch", rollout.max_batch, kMaxRollouts),
      open_count("max_prefill_tokens", rollout.max_prefill_tokens, kMaxRequestTokens),
      open_flag("sleep", rollout.sleep),
  };
}

Fields fields_of(Rl& rl) {
  return {
      choice("algorithm", rl.algorithm),
      choice("library", rl.library),
      optional_count("rollouts", rl.rollouts, kMaxRollouts),
      optional_count("samples_per_prompt", rl.samples_per_prompt, kMaxRollouts),
      required("epochs", rl.epochs, kMaxEpochs),
      optional_count("prompt_tokens", rl.prompt_tokens, kMaxRlTokens),
      optional_count("response_tokens", rl.response_tokens, kMaxRlTokens),
      optional_count("max_response_tokens", rl.max_response_tokens, kMaxRlTokens),
      number("response_spread", rl.response_spread, {0, 3}),
      open_flag("packing", rl.packing),
      open_count("micro_batch_tokens", rl.micro_batch_tokens, kMaxRlTokens),
      flag("reference", rl.reference),
      open_flag("old_logprobs", rl.old_logprobs),
      number("reward_s", rl.reward_s, {0, 1e6}),
      choice("placement", rl.placement),
      choice("trainer_offload", rl.trainer_offload),
      open_flag("reference_offload", rl.reference_offload),
      rollout_section(rl.rollout),
  };
}

}  // namespace autotune
