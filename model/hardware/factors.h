#pragma once

// What runs on the user's own cluster change in the model: a few factors, each on one physical
// cause. Above 1 is slower, or more memory.

#include <span>
#include <string_view>

#include "model/layers/problem.h"

namespace autotune {

enum class FactorOn { time, memory, doubt };

inline constexpr double kLeastFactor = 0.01;
inline constexpr double kMostFactor = 100;

struct FactorKind {
  std::string_view name;
  FactorOn on;
  std::string_view meaning;                          // completes "a factor on ..."
  void (*scale)(Problem&, double factor) = nullptr;  // null: the model reads it where it applies
  double least = kLeastFactor;
};

// Those that no constant stands for.
inline constexpr std::string_view kAcrossNodesFactor = "across_nodes";
inline constexpr std::string_view kDataParallelFactor = "data_parallel";
inline constexpr std::string_view kBubbleFactor = "bubble";

std::span<const FactorKind> factor_kinds();
const FactorKind* find_factor(std::string_view name);  // null if there is none

double factor_of(const Factors& factors, std::string_view name);

// They take the place of those that the problem had, on top of its constants and profile.
void set_factors(Problem& problem, const Factors& factors);

// The same, after the problem's calibration is put back to `given`.
void set_factors(Problem& problem, const Calibration& given, const Factors& factors);

}  // namespace autotune
