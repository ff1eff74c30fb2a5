#pragma once

// Measured kernels and collectives, and the curves that they give.

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "model/hardware/collective_time.h"

namespace autotune {

struct AttentionCall {
  AttentionShape shape;
  bool backward = false;
  Attention kernel = Attention::cudnn;
};

// One kernel that is bound by memory.
struct StreamCall {
  double bytes = 0;  // read and written
  std::optional<StreamKernel> kernel;
};

struct CollectiveCall {
  Collective collective = Collective::all_reduce;
  double bytes = 0;  // the whole buffer on one rank
  Placement group;
};

using Call = std::variant<GemmShape, AttentionCall, StreamCall, CollectiveCall>;

struct Timing {
  Call call;
  Seconds time_s = 0;
  const Cluster* cluster = nullptr;  // completed; whose peak rates the curves are shares of
  double weight = 1;
};

Seconds call_time(const Call& call, const Cluster& cluster, const Calibration& calibration);

// The prefix of the constants that decide a call: "gemm", "gemm_fp8", "flash2", "attention",
// "stream", "scale_up" or "network".
std::string curve_of(const Call& call);

struct CurveFit {
  std::string curve;
  int timings = 0;
  double median_error = 0;  // relative
  double p90_error = 0;
};

// How well the calibration predicts each curve's timings.
std::vector<CurveFit> judge_curves(std::span<const Timing> timings, const Calibration& calibration);

// Fits each curve that has timings, from its present constants, and leaves the others alone.
std::vector<CurveFit> fit_curves(std::span<const Timing> timings, Calibration& calibration);

// The value below which `share` of them lie; 0 if there are none.
double percentile(std::vector<double> values, double share);

}  // namespace autotune
