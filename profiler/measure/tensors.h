#pragma once

// The tensors of each task, stated once for both back ends.

#include <vector>

#include "profiler/measure/task.h"

namespace autotune {

// What is read starts random. What is only written starts as NaN, so that a gap shows.
enum class Use { read, written, updated };

struct Tensor {
  std::int64_t elements = 0;
  Precision precision = Precision::bf16;
  Use use = Use::read;
  bool positive = false;

  [[nodiscard]] double bytes() const {
    return static_cast<double>(elements) * element_bytes(precision);
  }
};

// GEMM: a, b, c.  Attention: q, k, v, o; backward q, k, v, do, dq, dk, dv.
// Norm: x, weight, y; backward x, weight, dy, dx.  Activation: gate, up, y; backward gate, up, dy,
// dgate, dup.  Adam: gradient, parameter, mean, variance.  Lookup: table, rows.
// Host copy: the buffer on the device.  Collective: sent, received, in fp32.
std::vector<Tensor> tensors_of(const Task& task);

// Read plus written, if each is done once.
double traffic_bytes(const Task& task);

// How many sets of the tensors to use in turn, so that none is still cached when its turn comes.
int rotation(const Task& task, double cache_bytes);

}  // namespace autotune
