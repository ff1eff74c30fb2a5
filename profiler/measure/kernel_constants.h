#pragma once

// What the CUDA kernels and their CPU twins must agree on.

namespace autotune {

inline constexpr int kVectorElements = 8;  // 16 bytes of bf16, which a thread loads at once
inline constexpr float kNormEpsilon = 1e-5F;
inline constexpr int kLookupStride = 7919;  // row r reads row r * 7919, modulo the rows

// AdamW, long after its bias corrections have reached 1. The rate is large so that one step shows.
inline constexpr float kAdamRate = 0.1F;
inline constexpr float kAdamBeta1 = 0.9F;
inline constexpr float kAdamBeta2 = 0.95F;
inline constexpr float kAdamEpsilon = 1e-8F;
inline constexpr float kAdamDecay = 0.1F;

}  // namespace autotune
