#pragma once

// The keys of verl 0.10's ppo_trainer.yaml.

#include "src/formats/rl/table.h"

namespace autotune {

enum class VerlBackEnd { fsdp, megatron, veomni };

// It generates the next step's sequences on other GPUs.
inline constexpr std::string_view kVerlOneStep = "verl.experimental.one_step_off_policy.main_ppo";

inline constexpr std::string_view kAsTheActor = "as the actor";

RlTable verl_table(VerlBackEnd back_end, const std::string& engine, bool one_step);

// What verl runs, but not as the plan has it.
void check_for_verl(const Job& job);

}  // namespace autotune
