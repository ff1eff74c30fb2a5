#pragma once

#include "autotune/autotune.h"
#include "testing.h"

namespace autotune {

inline Job grpo(const std::vector<std::string>& overrides = {}) {
  return parse_job(
      "{model: qwen3-8b, cluster: {gpu: h100, gpus: 8}, training: {seq_len: 4096, global_batch: "
      "128}, rl: {rollouts: 512, prompt_tokens: 128, response_tokens: 1000}}",
      overrides);
}

inline RlPhase phase_of(const Estimate& plan, std::string_view name) {
  const std::vector<RlPhase>& phases = plan.rl.value().phases;
  const auto found = std::ranges::find(phases, name, &RlPhase::name);
  REQUIRE(found != phases.end());
  return *found;
}

inline double in_gb(Bytes bytes) { return static_cast<double>(bytes) / 1e9; }

}  // namespace autotune
