#include "src/formats/rl/compare.h"

#include <fmt/format.h>

#include <map>

#include "rl/defaults.h"
#include "src/job/fields.h"

namespace autotune {
namespace {

// With one value for all that run alike.
std::map<std::string, std::string> rl_facts(const Job& job, const Layout& layout) {
  Rl rl = with_defaults(job.rl.value(), job.training);
  Rollout& engine = rl.rollout;
  if (!rl.reference || job.training.lora.rank > 0) rl.reference_offload.reset();
  if (rl.placement == RlPlacement::split) engine.sleep.reset();
  std::map<std::string, std::string> facts;
  const auto add = [&facts](std::string_view section, const Fields& fields) {
    for (const Field& field : fields) {
      const auto value = field.write();
      if (!value.is_null() && !value.is_object() && value != "auto")
        facts[fmt::format("{}.{}", section, field.name)] = value.dump();
    }
  };
  add("rl", fields_of(rl));
  add("rl.rollout", fields_of(engine));
  for (const char* key : {"rl.rollout.weight_precision", "rl.rollout.kv_precision"}) {
    if (facts[key].ends_with("16\"")) facts[key].clear();
  }
  if (rl.packing == true)
    facts["rl.micro_batch_tokens"] = std::to_string(packed_tokens(job, layout));
  return facts;
}

}  // namespace

Words data_overrides(const Job& job) {
  if (!job.rl) return {};
  const Rl rl = with_defaults(*job.rl, job.training);
  Words overrides{fmt::format("rl.prompt_tokens={}", rl.prompt_tokens),
                  fmt::format("rl.response_tokens={}", rl.response_tokens),
                  fmt::format("rl.response_spread={}", rl.response_spread),
                  fmt::format("rl.reward_s={}", rl.reward_s)};
  if (rl.algorithm == RlAlgorithm::dpo)
    overrides.push_back(fmt::format("rl.max_response_tokens={}", rl.max_response_tokens));
  return overrides;
}

Words differing_rl_keys(const Job& read, const Layout& read_layout, const Job& job,
                        const Layout& layout) {
  const auto found = rl_facts(read, read_layout);
  Words keys;
  for (const auto& [key, value] : rl_facts(job, layout)) {
    if (const auto same = found.find(key); same != found.end() && same->second != value)
      keys.push_back(key);
  }
  return keys;
}

std::int64_t packed_tokens(const Job& job, const Layout& layout) {
  const int stated = job.rl.value().micro_batch_tokens;
  const std::int64_t tokens =
      stated > 0 ? stated : std::int64_t{layout.micro_batch} * job.training.seq_len;
  return (tokens + layout.cp - 1) / layout.cp * layout.cp;
}

}  // namespace autotune
