#pragma once

// The formats in which an engine holds each matrix, and the arithmetic that it runs on them.

#include <array>
#include <vector>

#include "model/core/names.h"
#include "model/layers/operator.h"
#include "serving/problem.h"

namespace autotune {

struct FormatShare {
  WeightFormat format;
  double share = 1;  // of the layers that have the matrix
};

// The formats of every matrix, over a run of layers.
class WeightFormats {
 public:
  WeightFormats() = default;
  WeightFormats(const ServingProblem& problem, int first_layer, int layers);

  // 16 bits for an operator that is never quantized.
  [[nodiscard]] const std::vector<FormatShare>& of(const Block& block, const Operator& op) const;

 private:
  std::array<std::vector<FormatShare>, names(Matrix{}).size()> matrices_;
};

// Of one weight of a rank's matrix, with its share of the scales and of the kernel's padding.
double weight_bytes(const WeightFormat& format, const Operator& op);

// A GEMM runs on the curve of `precision`, `speed` times as fast.
struct Arithmetic {
  Precision precision = Precision::bf16;
  double speed = 1;
  bool casts = false;  // its input is quantized first
};

// A GPU without the format's arithmetic reads the weights narrow, and multiplies in 16 bits.
Arithmetic arithmetic_of(const WeightFormat& format, const Device& gpu);

// The fastest that any matrix of the job runs on.
Arithmetic fastest_arithmetic(const ServingProblem& problem);
double peak_flops(const Device& gpu, const Arithmetic& arithmetic);

}  // namespace autotune
