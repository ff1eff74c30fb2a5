#pragma once

// How long one kernel takes on a device, at the clocks of the measurements behind its curve.

#include "model/core/calibration.h"
#include "model/layers/operator.h"

namespace autotune {

double peak_flops(const Device& device, Precision precision);

// No GEMM runs faster than this.
double best_gemm_flops(Precision precision, const Device& device, const Calibration& calibration);

// `weight_bytes` is the size of an element of the k x n matrix, if it is stored in another
// precision.
Seconds gemm_time(const GemmShape& shape, const Device& device, const Calibration& calibration,
                  double weight_bytes = 0);

// Of a matmul's GEMMs, against gemm_time. A weight or a head whose width is no multiple of 16
// bytes cannot be loaded in vectors, and gets an older kernel.
double alignment_rate(const Matmul& matmul, const RunConstants& run);

// `kernel` is any but unfused, which is GEMMs and element-wise kernels.
Seconds attention_time(const AttentionShape& shape, bool backward, Attention kernel,
                       const Device& device, const Calibration& calibration);

// What dropout adds to either pass of that kernel, since each draws the mask anew.
Seconds attention_dropout_time(const AttentionShape& shape, const Device& device);

// For kernels that are bound by the bytes which they read and write.
Seconds stream_time(double bytes, int kernels, const Device& device, const Calibration& calibration,
                    std::optional<StreamKernel> kernel = {});

}  // namespace autotune
