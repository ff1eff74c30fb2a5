#pragma once

// The names of a result's parts, the same in tables and in JSON.

#include <array>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "autotune/estimate.h"
#include "model/core/layout_keys.h"
#include "model/core/names.h"

namespace autotune {

inline constexpr int kResultFormat = 1;

// What a stage needs beyond its kinds.
inline constexpr std::string_view kOutsidePeak = "CUDA, NCCL, slack";

inline constexpr std::array<std::pair<std::string_view, Bytes MemoryByKind::*>, 7> kMemoryKinds{{
    {"weights", &MemoryByKind::weights},
    {"gradients", &MemoryByKind::gradients},
    {"optimizer", &MemoryByKind::optimizer},
    {"activations", &MemoryByKind::activations},
    {"logits", &MemoryByKind::logits},
    {"transient", &MemoryByKind::transient},
    {"buffers", &MemoryByKind::buffers},
}};

inline constexpr std::array<std::pair<std::string_view, Bytes MemoryByKind::*>, 4> kServedKinds{{
    {"weights", &MemoryByKind::weights},
    {"activations", &MemoryByKind::activations},
    {"logits", &MemoryByKind::logits},
    {"kv_cache", &MemoryByKind::kv_cache},
}};

using MemoryKinds = std::span<const std::pair<std::string_view, Bytes MemoryByKind::*>>;

inline JobKind kind_of(const Estimate& plan) {
  return plan.serving ? JobKind::serving : JobKind::training;
}

inline MemoryKinds memory_kinds(const Estimate& plan) {
  return plan.serving ? MemoryKinds(kServedKinds) : MemoryKinds(kMemoryKinds);
}

inline constexpr std::array<std::pair<std::string_view, double TimeByCause::*>, 13> kTimeCauses{{
    {"gemm", &TimeByCause::gemm},
    {"attention", &TimeByCause::attention},
    {"elementwise", &TimeByCause::elementwise},
    {"recompute", &TimeByCause::recompute},
    {"host", &TimeByCause::host},
    {"tp_communication", &TimeByCause::tp_communication},
    {"cp_communication", &TimeByCause::cp_communication},
    {"ep_communication", &TimeByCause::ep_communication},
    {"pp_communication", &TimeByCause::pp_communication},
    {"bubble", &TimeByCause::bubble},
    {"dp_communication", &TimeByCause::dp_communication},
    {"optimizer", &TimeByCause::optimizer},
    {"offload", &TimeByCause::offload},
}};

// Calls visit(key, value) for every layout key of a kind of job. A value is a number, a truth value
// or a string.
template <class Visit>
void for_each_key(const Layout& layout, Visit visit, JobKind kind = JobKind::training) {
  const auto as_written = [&](const LayoutKey& each, const auto& value) {
    if (!has_key(kind, each)) return;
    const std::string_view key = each.name;
    using Type = std::decay_t<decltype(value)>;
    if constexpr (std::is_enum_v<Type>) {
      visit(key, std::string(name_of(value)));
    } else if constexpr (std::is_same_v<Type, Modules>) {
      visit(key, join_modules(value));
    } else {
      visit(key, value);
    }
  };
  for_each_layout_key(as_written, layout);
}

}  // namespace autotune
