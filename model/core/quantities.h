#pragma once

#include <cmath>

#include "autotune/job.h"

namespace autotune {

// The model counts bytes, elements and FLOPs in doubles: they are exact up to 2^53 and cannot
// overflow. Only results are converted to Bytes.
using Seconds = double;

inline constexpr double kMiB = 1024.0 * 1024.0;
inline constexpr double kGiB = 1024.0 * kMiB;
inline constexpr double kFp32Bytes = 4;

// Saturates far above any device, and low enough that a sum of parts cannot overflow.
// std::llround and std::fmin are calls, which a loop over layouts would feel.
inline Bytes to_bytes(double bytes) {
  constexpr double kMost = 0x1p59;
  const double kept = bytes < -kMost ? -kMost : bytes < kMost ? bytes : kMost;
  return static_cast<Bytes>(kept + std::copysign(0.5, kept));
}

constexpr double element_bytes(Precision precision) {
  if (precision == Precision::nvfp4) return 0.5;
  return precision == Precision::fp32 ? 4 : precision == Precision::fp8 ? 1 : 2;
}

// Such a job runs only its layers' GEMMs in that precision, and all else in bf16.
constexpr bool is_quantized(Precision precision) {
  return precision == Precision::fp8 || precision == Precision::nvfp4;
}

constexpr Precision activation_precision(Precision precision) {
  return is_quantized(precision) ? Precision::bf16 : precision;
}

// Two things that run at once overlap least well where they take about as long.
inline Seconds overlapped(Seconds a, Seconds b, double serial) {
  const Seconds less = a < b ? a : b;
  const Seconds more = a < b ? b : a;
  return more > 0 ? more + serial * less * less / more : 0;
}

// What a transfer adds to the computation beside it. While both run, the computation loses `cost`
// of its speed and the transfer none, so one that outlasts the computation hides all of it.
inline Seconds exposed(Seconds transfer_s, Seconds beside_s, double cost) {
  const Seconds outlasts_s = transfer_s - beside_s;
  return outlasts_s > cost * transfer_s ? outlasts_s : cost * transfer_s;
}

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

}  // namespace autotune
